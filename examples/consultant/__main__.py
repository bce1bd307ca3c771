"""An outside consultant sees one anonymised section, and nothing else. Run: python -m examples.consultant"""

import json
from pathlib import Path

from examples.simulation import fleet_of, modelfleet
from modelfleet import Client
from modelfleet.testing import Provider


def opinion(weakest, quote):
    claim = {"topic": "weakest part", "value": weakest, "cites": ["design §2"], "quote": quote}
    return json.dumps({"answer": f"Fix {weakest} first.", "claims": [claim], "assumptions": ["Load stays as it is."]})


with Provider() as local, Provider(reply=opinion("the database", "It has no replica")) as cloud:
    local.model("qwen3:32b", reply=opinion("the queue", "two gateways and one queue"))
    local.model("gemma3:27b", reply='{"reason": "Only the database holds what cannot be rebuilt.", "choice": 2}')
    with fleet_of(__file__, local=local, cloud=cloud), Client() as fleet:
        text = Path(__file__).with_name("design.md").read_text()
        design = {"name": "design", "text": text, "classification": "confidential"}
        job = fleet.submit("design", "What must we fix before Nordwind leaves?", documents=[design])
        result = job.result(timeout=60)
        consultation = result.response["fleet"]["consultation"]

        print(f"{consultation['status']}: {result.text} (by {result.model})")
        for topic in consultation["topics"]:
            print(f"{topic['status']} on {topic['topic']}: {[claim['value'] for claim in topic['claims']]}\n")
        print(modelfleet("explain", job.id))
    print("Every byte that the outside server received:\n")
    print(cloud.received.decode())
