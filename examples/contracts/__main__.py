"""A confidential contract is analysed by local models alone. Run: python -m examples.contracts"""

from pathlib import Path

from examples.simulation import fleet_of, modelfleet
from modelfleet import Client
from modelfleet.testing import Provider

QUESTION = "List the risks for the customer, each with its clause."
RENEWAL = "- It renews unless you object 90 days ahead [agreement §1.2].\n"
PAYMENT = "- Invoices are due within 14 days [agreement §2.1].\n"
LIABILITY = '- The supplier owes at most "one month\'s fees" [agreement §3.1].\n'
INVENTED = "- Late payment costs 8% a year [agreement §7.4].\n"
drafts = [RENEWAL + INVENTED, RENEWAL + PAYMENT, RENEWAL + PAYMENT + LIABILITY]


def reader(request):
    """Invents a clause, then forgets one, then gets it right."""
    return drafts.pop(0) if QUESTION in request.prompt else "Ready."


def checker(request):
    complete = "agreement §3.1" in request.body["messages"][-1]["content"]
    return '{"accept": true}' if complete else '{"accept": false, "reasons": ["The cap on liability is missing."]}'


with Provider() as local, Provider() as cloud:
    local.model("qwen3:32b", reply=reader)
    local.model("gemma3:27b", reply=checker)
    with fleet_of(__file__, local=local, cloud=cloud), Client() as fleet:
        text = Path(__file__).with_name("agreement.txt").read_text()
        agreement = {"name": "agreement", "text": text, "classification": "confidential"}
        job = fleet.submit("contracts", QUESTION, documents=[agreement])
        result = job.result(timeout=60)
        notes = result.response["fleet"]

        record = job.record()
        for node in notes["artifacts"]["nodes"]:
            for reason in record.artifact(node).reasons:
                print(f"{node}: {reason}")
        print(f"\n{result.text}")
        print(f"Candidate for a person to decide on: {notes['candidate']}. Reviewed by: {notes['reviewed_by'][0]}.")
        print(f"Requests that the cloud model received: {len(cloud.requests)}\n")
        print(modelfleet("explain", job.id))
