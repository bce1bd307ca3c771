"""`modelfleet status`, the metrics and Flower agree on one fleet."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from modelfleet.store import activity
from modelfleet.testing import Provider
from tests.support.commands import report, run
from tests.support.fleet import COMMAND, ROOT, Fleet, until
from tests.support.servers import free_port

SETTINGS = """
budget = {{ limit = "10.00" }}

[models]
small = {{ adapter = "openai", runtime = "local", url = "{url}", model = "small", concurrency = 2 }}
absent = {{ adapter = "openai", runtime = "local", url = "{url}", model = "absent", hosts = ["elsewhere"] }}
big = {{ adapter = "openai", runtime = "cloud", url = "{url}", model = "big", price = {{ request = "0.25" }} }}

[routes]
held = {{ primary = "small", timeouts.first_token = 600 }}
stalled = {{ primary = "absent" }}
paid = {{ primary = "big", boundary = "cloud", retries = 0, secondaries = ["absent"] }}
"""
ALERTS = ROOT / "deploy" / "alerts.yml"


@pytest.fixture(scope="module")
def fleet():
    """Two jobs run on `small` and eight wait for it. Five wait for a model that no host serves."""
    hold = threading.Event()
    with Provider() as provider:
        small = provider.model("small")
        provider.model("big", faults=["policy"])
        with Fleet(SETTINGS.format(url=provider.url)) as fleet:
            client = fleet.client()
            for _ in range(4):
                client.submit("paid", "Hello").wait(60)
            client.submit("held", "Hello").result(60)
            client.submit("held", "Hello", validate={"max_chars": 1}).wait(60)
            small.hold = hold
            for route in ["held"] * 10 + ["stalled"] * 5:
                client.submit(route, "Wait")
            fleet.api = fleet.http()
            until(lambda: scraped(fleet)["queue_depth", "small", "slot"] == 8 and provider.active == 2)
            until(lambda: scraped(fleet)["queue_depth", "absent", "model"] == 5)
            yield fleet


def scraped(fleet):
    families = text_string_to_metric_families(fleet.api.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]
    return {(sample.name.removeprefix("modelfleet_"), *sample.labels.values()): sample.value for sample in samples}


def at_rest(look, stalled):
    """A router looks at stalled jobs each second, and for that moment they are in no lane."""
    return until(lambda: seen if stalled(seen := look()) == 5 else None)


def test_metrics_count_the_backlog_against_its_model_even_with_no_worker(fleet):
    metrics = at_rest(lambda: scraped(fleet), lambda seen: seen["queue_depth", "absent", "model"])
    assert (metrics["model_running", "small"], metrics["model_slots", "small"]) == (2, 2)
    assert (metrics["model_up", "small"], metrics["model_up", "absent"]) == (1, 0)
    assert metrics["queue_age_seconds", "absent"] > metrics["queue_age_seconds", "big"] == 0
    assert metrics["spent_usd_total", "big", "live", "paid"] == metrics["budget_spent_usd", ""] == 0.75
    assert metrics["attempt_seconds_count", "big"] == 4
    assert metrics["jobs_ended_total", "paid", "failed"] == metrics["attempts_total", "big", "rejected"] == 1
    assert httpx.get(f"{fleet.url}/metrics").status_code == 401


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_prometheus_accepts_the_metrics_and_the_alerts(fleet):
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=fleet.api.get("/metrics").content, check=True)


def test_the_alerts_and_the_docs_name_the_metrics_that_there_are(fleet):
    text = fleet.api.get("/metrics").text
    served = set(re.findall(r"modelfleet_\w+", text))
    assert set(re.findall(r"modelfleet_\w+", ALERTS.read_text())) <= served
    documented = (ROOT / "docs" / "monitoring.md").read_text()
    assert [name for name in re.findall(r"# TYPE modelfleet_(\w+)", text) if f"`{name}`" not in documented] == []


def test_status(fleet):
    status = at_rest(lambda: fleet.json("status"), lambda seen: sum(m["waiting"]["model"] for m in seen["models"]))
    waiting = {model["name"]: sum(model["waiting"].values()) for model in status["models"]}
    assert (waiting, status["spent"]) == ({"small": 8, "absent": 5, "big": 0}, "0.75")
    assert status["hosts"][0]["roles"] == {"route": 1, "host": 1, "cloud": 1, "vet": 1}
    assert status["jobs"]["queued"] + status["jobs"]["running"] == 15


def test_an_answer_that_a_check_turns_down_is_no_failure(fleet):
    failing = {model["name"]: model["failing"] for model in fleet.json("status")["models"]}
    assert failing == {"small": 0, "absent": None, "big": 0.25}


def test_jobs_are_found_by_state_and_route(fleet, monkeypatch):
    monkeypatch.setattr(activity, "_PAGE", 4)

    def found(*options):
        return Counter((job["route"], job["state"]) for job in report(fleet.site, "jobs", *options))

    assert found("--route", "stalled") == {("stalled", "queued"): 5}
    assert found("--state", "Failed", "--route", "paid") == {("paid", "failed"): 1}
    assert (found("--state", "running") + found("--state", "queued", "--route", "held")).total() == 10
    assert found("--state", "awaiting_approval") == {}
    assert "Did you mean 'held'" in run(fleet.site, "jobs", "--route", "Held", fails=True)
    assert "Did you mean 'status'" in run(fleet.site, "stats", fails=True)
    (latest,) = report(fleet.site, "jobs", "--limit", 1)
    assert report(fleet.site, "jobs", latest["id"])["id"] == latest["id"]


def test_shared_options_may_come_before_the_command(fleet):
    elsewhere = {"MODELFLEET_DATA": "elsewhere"}
    done = fleet.cli("--json", "--config=fleet.toml", "--data", fleet.site.data, "status", env=elsewhere)
    assert json.loads(done.stdout)["spent"] == "0.75"


def test_status_watch_redraws_until_ctrl_c(fleet):
    screen, terminal = pty.openpty()
    watching = subprocess.Popen([*COMMAND, "status", "--watch"], env=fleet.env | {"TERM": "xterm"}, stdout=terminal)
    os.close(terminal)
    drawn = b""
    while drawn.count(b"Spent $0.75") < 2:
        drawn += os.read(screen, 65536)
    watching.send_signal(signal.SIGINT)
    assert watching.wait(60) == 0
    os.close(screen)
    assert re.search(r"small +local +ready +2/2 +8 ", drawn.decode())


def test_flower_shows_every_worker_and_queue_with_its_backlog(fleet):
    assert "FLOWER_BASIC_AUTH" in fleet.cli("flower", "--host", "0.0.0.0", check=False).stderr
    port = free_port()
    process = fleet.spawn("flower", "--port", port)
    until(lambda: "Flower is at" in fleet.logs())
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as flower:

        def roles():
            return sorted(worker["hostname"].split("-")[0] for worker in flower.get("/workers?json=1").json()["data"])

        def queues():
            rows = re.findall(r"<tr id=.*?</tr>", flower.get("/broker").text, re.DOTALL)
            return {name: cells[:4] for name, *cells in (re.findall(r">([^<>]*)</td>", row) for row in rows)}

        until(lambda: roles() == ["cloud", "host", "route", "vet"])
        until(lambda: queues()["run.small"][3] == "1")
        assert queues()["run.small"] == ["10", "2", "8", "1"]
        assert at_rest(queues, lambda seen: int(seen["run.absent"][0]))["run.absent"] == ["5", "0", "5", "0"]
        assert {"route", "collect", "analyse", "notify", "cloud.big"} <= queues().keys()
    process.terminate()
    assert process.wait(60) == 0
