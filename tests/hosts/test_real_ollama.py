"""Qualification and certification of a real 135M model, which is too small to pass."""

from modelfleet.demo.ollama import SMALL
from tests.support.fleet import Fleet

CONFIG = """
[models.tiny]
adapter = "ollama"
runtime = "local"
url = "{url}"
model = "{model}"
concurrency = 1
options.fields.options.num_thread = 1
"""


def test_the_report_on_a_tiny_model_is_honest(ollama):
    with Fleet(CONFIG.format(url=ollama.url, model=SMALL)) as fleet:
        fleet.cli("certify", "tiny", "--max-output=48", timeout=280)
        entry = fleet.json("models", "tiny")
    record, (host,), findings = entry["record"], entry["hosts"], entry["certificate"]["findings"]
    assert (record["family"], record["format"], record["quantisation"]) == ("llama", "gguf", "Q8_0")
    assert host["accelerator"] == "cpu" and host["offer"]["attested"]
    fast, general = host["qualifications"]
    assert general["exclusion"] is None and 256 < host["offer"]["context"] <= host["offer"]["reach"]
    score = fast["qualification"]["score"]
    assert fast["exclusion"] == "qualification_rejected" and score["high"] < 0.6
    assert min(score["first_token"], score["throughput"], score["memory"]) > 0
    assert [findings[check]["result"] for check in ("format", "load", "hash")] == ["passed", "passed", "unknown"]
    assert not entry["certificate"]["recommended"]
