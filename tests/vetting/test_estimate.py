"""`modelfleet estimate` on logs that hold every answer, so that no fleet need run."""

import gzip
import json

import pytest

from modelfleet.config.site import Site
from tests.support.commands import report, run

SETTINGS = """
[models]
big = { adapter = "openai", runtime = "local", url = "http://127.0.0.1:1", model = "big", price.request = "0.02" }
small = { adapter = "openai", runtime = "local", url = "http://127.0.0.1:1", model = "s:1b", price.request = "0.001" }
[routes.shop]
primary = "big"
secondaries = ["small"]
tolerance = 0.1
"""


def line(number):
    easy = number % 2
    prompt = f"Repeat the number of this order: {number}" if easy else f"When will parcel {number} reach its buyer?"
    answers = {"big": {"text": str(number)}, "s:1b": {"text": str(number) if easy else "Monday"}}
    return {"messages": [{"role": "user", "content": prompt}], "answers": answers}


LINES = [json.dumps(line(number)) for number in range(400)]


@pytest.fixture
def site(tmp_path):
    (tmp_path / "fleet.toml").write_text(SETTINGS)
    return Site(tmp_path / "fleet.toml", tmp_path / "data", None)


def log(site, data, name="log.jsonl"):
    path = site.config.with_name(name)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def test_it_tells_what_would_be_saved_net_of_vetting(site):
    (estimate,) = report(site, "estimate", "shop", log(site, "\n".join(LINES)))
    totals = {name: float(value) for name, value in estimate["totals"].items()}
    assert {each["way"] for each in estimate["classes"] if each["totals"]["jobs"] > 150} == {"small", None}
    assert (totals["jobs"], totals["baseline"]) == (400, 8)
    assert totals["vetting"] > 0
    assert totals["saved"] == pytest.approx(totals["offloaded"] * 0.019 - totals["vetting"])
    assert 2 < totals["saved"] < 3.8


def test_a_log_may_be_saved_in_other_ways(site):
    def totals(*file):
        return report(site, "estimate", "shop", log(site, *file))[0]["totals"]

    clean = totals("\n".join(LINES))
    assert totals("\N{BYTE ORDER MARK}" + "\r\n\r\n".join(LINES)) == clean
    assert totals(gzip.compress("\n".join(LINES).encode()), "log.jsonl.GZ") == clean
    rows = [{"body": {"messages": each["messages"]}, "answers": each["answers"]} for each in map(line, range(400))]
    assert totals("\n".join(map(json.dumps, rows))) == clean
    for row in rows:
        row["response"] = {"choices": [{"message": {"content": row["answers"].pop("big")["text"]}}]}
    assert totals("\n".join(map(json.dumps, rows))) == clean


@pytest.mark.parametrize("text", ["", f"[{LINES[0]}]"])
def test_a_file_with_no_request_a_line_is_refused(site, text):
    assert "one JSON object a line" in run(site, "estimate", "shop", log(site, text), fails=True)


def test_a_bad_line_is_named_and_left_out(site):
    printed = run(site, "estimate", "shop", log(site, "\n".join(["Requests in May", *LINES])))
    assert "Line 1 is left out" in printed and "of 400 jobs" in printed


def test_a_missing_answer_with_no_fleet_to_ask_is_an_error(site):
    lines = json.dumps({"messages": line(0)["messages"]})
    assert "modelfleet up" in run(site, "estimate", "shop", log(site, lines), fails=True)
