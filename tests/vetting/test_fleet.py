"""Vetting through one real fleet, with a route for each test."""

import json
import threading
import time
from collections import Counter
from decimal import Decimal
from itertools import count

import pytest

from modelfleet.store import keys
from modelfleet.testing import Provider, Reply
from tests.support.commands import report, run
from tests.support.fleet import Fleet, until
from tests.support.receiver import Receiver

LOCAL = ("big", "small", "twin", "fickle", "wordy", "referee")
ROUTES = {
    "bursts": 'secondaries = ["small"]\nvetting.analyse_window = 0.7',
    "traced": 'secondaries = ["small"]',
    "shadowed": 'secondaries = ["small"]\nmode = "shadow"',
    "steered": 'secondaries = ["small", "twin"]',
    "slipping": 'secondaries = ["fickle"]',
    "judged": 'secondaries = ["wordy"]\njudge = "referee"',
    "vain": 'secondaries = ["wordy"]\njudge = "wordy"',
    "streamed": 'secondaries = ["small", "twin"]\nvalidate = { pattern = "^[^!]+$" }',
    "bounded": 'secondaries = ["remote"]\nboundary = "cloud"\ncloud_fallback = "allow"',
    "asking": 'secondaries = ["remote"]\nboundary = "cloud"',
    "logged": 'secondaries = ["small"]',
    "paced": 'secondaries = ["small"]\nvetting.least_pace = 2',
    "restarted": 'secondaries = ["small"]',
}
NUMBERS = count(1000)
ESSAY = "The parcel left our depot on Monday and should be with you before the weekend."


def settings(url, cloud_url):
    def model(name, runtime, url):
        price = "0.02" if name == "big" else "0.001"
        where = f'adapter = "openai"\nruntime = "{runtime}"\nurl = "{url}/v1"\nmodel = "{name}"'
        return f'[models.{name}]\n{where}\nprice = {{ request = "{price}" }}\n'

    common = 'primary = "big"\ntolerance = 0.25\nvetting.collect_window = 0.15'
    routes = [f"[routes.{name}]\n{common}\n{lines}\n" for name, lines in ROUTES.items()]
    return "".join([*(model(name, "local", url) for name in LOCAL), model("remote", "cloud", cloud_url), *routes])


def answer(request):
    """The prompt's last word, unless the prompt tells this model to slip."""
    if request.texts[0].startswith("You compare two answers"):
        return "DIFFERENT" if "never" in request.prompt else "SAME"
    if "essay" in request.prompt:
        said = "It will never come, I am sorry to have to say." if "lost" in request.prompt else f"Hello. {ESSAY}"
        return said if request.model == "wordy" else ESSAY
    if f"{request.model} shouts" in request.prompt:
        return "a b c d e f !"
    if f"{request.model} doubts" in request.prompt:
        return Reply("a b c d e f", confidence=0.2)
    return request.prompt.split()[-1]


@pytest.fixture(scope="module")
def fleet():
    with Provider(reply=answer) as local, Provider(reply=answer) as cloud, Receiver() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "200"}
        with Fleet(settings(local.url, cloud.url), env=env) as fleet:
            fleet.local, fleet.cloud, fleet.collector, fleet.jobs = local, cloud, collector, fleet.client()
            yield fleet


def prompts(number, about="order"):
    return [f"Please repeat the number of this {about}, and nothing else: {next(NUMBERS)}" for _ in range(number)]


def plan(fleet, route, *arguments):
    return report(fleet.site, "plan", route, *arguments)[0]


def send(fleet, route, number, about="order", **options):
    """Returns the results once vetting has dealt with them."""
    expected = plan(fleet, route)["totals"]["jobs"] + number
    results = list(fleet.jobs.map(route, prompts(number, about), **options))
    until(lambda: (now := plan(fleet, route))["totals"]["jobs"] == expected and not now["pending"])
    return results


def served(fleet, route, number=5, **options):
    return {result.model for result in send(fleet, route, number, **options)}


def promote(fleet, route, model="small", **options):
    until(lambda: served(fleet, route, 15, **options) == {model})
    return plan(fleet, route)["classes"][0]


def test_a_batch_goes_no_faster_than_vetting_learns_and_holds_up_nothing_else(fleet):
    def waiting():
        return sum(model["waiting"]["vetting"] for model in report(fleet.site, "status")["models"])

    fleet.local.default.hold = hold = threading.Event()
    batch = [fleet.jobs.submit("paced", prompt, priority="low") for prompt in prompts(80)]
    single = fleet.jobs.submit("paced", "Which number follows 1?")
    until(lambda: single.status().state == "running" and waiting() == 78)
    batch.pop(0).cancel()
    until(lambda: waiting() == 77)
    fleet.local.default.hold = None
    hold.set()
    assert {job.result(60).state for job in batch} == {"succeeded"}
    assert not fleet.redis().exists(keys.PACED + "paced")


def test_three_bursts_give_three_batches_and_one_analysis(fleet):
    def three_bursts():
        before, holds = plan(fleet, "bursts"), [threading.Event() for _ in range(3)]
        for hold in holds:
            started = time.monotonic()
            fleet.local.default.hold = hold
            jobs = [fleet.jobs.submit("bursts", prompt) for prompt in prompts(5)]
            hold.set()
            assert {job.result(60).model for job in jobs} == {"big"}
            time.sleep(max(started + 0.25 - time.monotonic(), 0))
        fleet.local.default.hold = None
        until(lambda: plan(fleet, "bursts")["totals"]["jobs"] == before["totals"]["jobs"] + 15)
        return [plan(fleet, "bursts")[name] - before[name] for name in ("batches", "analyses")]

    run(fleet.site, "plan", "bursts", "--ban", "small")
    until(lambda: three_bursts() == [3, 1])  # a busy machine may stretch a burst past its window


def test_spans_nest_and_say_how_a_job_was_served(fleet):
    class_id = promote(fleet, "traced")["id"]

    def find(name, **wanted):
        for span in fleet.collector.spans():
            said = {each.key.rpartition(".")[2]: each.value.ListFields()[0][1] for each in span.attributes}
            if span.name == name and wanted.items() <= said.items():
                return span
        return None

    until(lambda: find("route", route="traced", class_id=class_id, model="small", cost="0.001", offloaded=True))
    until(lambda: find("route", route="traced", model="big", cost="0.02", offloaded=False))
    analysis = until(lambda: find("analyse", route="traced"))
    batch = until(lambda: next((s for s in fleet.collector.spans() if s.span_id == analysis.parent_span_id), None))
    assert (batch.name, batch.trace_id) == ("collect", analysis.trace_id)


def test_shadow_mode_only_recommends(fleet):
    until(lambda: send(fleet, "shadowed", 15) and plan(fleet, "shadowed")["classes"][0]["state"] == "recommended")
    assert served(fleet, "shadowed") == {"big"}
    assert plan(fleet, "shadowed")["totals"]["offloaded"] == 0
    assert "it only recommends" in run(fleet.site, "plan", "shadowed")


def test_pin_ban_and_roll_back(fleet):
    def after(*order):
        run(fleet.site, "plan", "steered", *order)
        return served(fleet, "steered")

    run(fleet.site, "plan", "steered", "--ban", "twin")
    found = promote(fleet, "steered")
    version = plan(fleet, "steered")["version"]
    assert (found["way"], found["state"], found["evidence"]["divergence"]) == ("small", "offloaded", 0)
    assert found["evidence"]["samples"] >= 10 and 0 < found["evidence"]["bound"] <= 0.25
    assert "banned there" in run(fleet.site, "plan", "steered", "--pin", found["id"], "twin", fails=True)
    assert "no class named" in run(fleet.site, "plan", "steered", "--pin", "nothing", "small", fails=True)
    assert after("--pin", found["id"], "primary") == {"big"}
    assert after("--unban", "twin", "--pin", found["id"], "twin") == {"twin"}
    assert after("--unpin", found["id"], "--ban", "twin", "--rollback", 0) == {"big"}
    assert after("--rollback", version) == {"small"}
    assert after("--resume", "--ban", "small") == {"big"}
    assert after("--unban", "small") == {"small"}
    history = " ".join(run(fleet.site, "plan", "steered", "--history").split())  # a cell may wrap
    assert f"{found['id']} to twin" in history


def test_a_secondary_that_turns_wrong_loses_its_class(fleet):
    promote(fleet, "slipping", "fickle")
    fleet.local.model("fickle", reply="wrong")
    models = Counter(result.model for result in send(fleet, "slipping", 160, window=16))
    assert 0 < models["fickle"] <= 150
    assert served(fleet, "slipping") == {"big"}
    assert plan(fleet, "slipping")["classes"][0]["way"] is None


def test_a_judge_compares_free_text_in_random_order(fleet):
    promote(fleet, "judged", "wordy", about="essay", label="kind")
    assert served(fleet, "judged", 15, about="lost essay", label="unkind") == {"big"}
    assert plan(fleet, "judged")["classes"][-1]["evidence"]["divergence"] == 1
    cases = [json.loads(call.prompt) for call in fleet.local.calls("referee")]
    assert {case["answer_1"] == ESSAY for case in cases} == {True, False}


def test_a_secondary_never_judges_its_own_answer(fleet):
    send(fleet, "vain", 10, about="essay", label="kind")
    judges = {call.model for call in fleet.local.requests if call.texts[0].startswith("You compare")}
    assert "big" in judges and "wordy" not in judges


def test_a_streamed_job_gets_no_text_that_is_withdrawn(fleet):
    def stream(prompt):
        job = fleet.jobs.submit("streamed", prompt, stream=True, label="chat")
        return "".join(job.stream()), job.result(60).model

    send(fleet, "streamed", 1, label="chat")
    for way, slip in (("small", "shouts"), ("small@0.9", "doubts"), ("small+twin", "doubts")):
        run(fleet.site, "plan", "streamed", "--pin", "chat", way)
        assert stream("say yes") == ("yes", "small")
        fleet.local.clear()
        assert stream(f"small {slip} yes") == ("yes", "big")
        assert fleet.local.calls("small")


def test_replays_stay_within_the_boundary_and_are_charged_to_the_route(fleet):
    assert served(fleet, "bounded", 15, about="secret", classification="confidential", label="one") == {"big"}
    assert served(fleet, "asking", 15, about="secret", label="one") == {"big"}
    promote(fleet, "bounded", "remote", label="one")
    assert served(fleet, "bounded", about="secret", classification="confidential", label="one") == {"big"}
    assert b"secret" not in fleet.cloud.received
    assert not report(fleet.site, "approvals")

    rows = report(fleet.site, "spend", "--by", "route,purpose")["rows"]
    spent = {row["purpose"]: Decimal(row["cost"]) for row in rows if row["route"] == "bounded"}
    totals = {name: Decimal(value) for name, value in plan(fleet, "bounded")["totals"].items()}
    assert spent == {"live": totals["served"], "replay": totals["vetting"]}
    assert totals["saved"] == totals["jobs"] * Decimal("0.02") - sum(spent.values())


def test_an_estimate_asks_the_fleet_for_what_its_log_lacks_within_a_cost(fleet):
    log = fleet.folder / "log.jsonl"
    lines = [
        {"messages": [{"role": "user", "content": prompt}], "answers": {"big": {"text": prompt.split()[-1]}}}
        for prompt in prompts(100)
    ]
    log.write_text("\n".join(map(json.dumps, lines)))
    fleet.local.clear()
    assert "Raise --max-cost" in run(fleet.site, "estimate", "logged", log, "--max-cost", "0.005")
    assert len(fleet.local.requests) == 5
    (estimate,) = report(fleet.site, "estimate", "logged", log, "--max-cost", "1")
    assert estimate["totals"]["jobs"] == 100 and Decimal(estimate["totals"]["saved"]) > Decimal("0.5")
    assert not fleet.local.calls("big")
    assert plan(fleet, "logged")["totals"]["jobs"] == 0


def test_classes_and_their_ways_outlast_a_restart(fleet):
    before = promote(fleet, "restarted")
    assert fleet.stop() == 0
    fleet.start()
    assert served(fleet, "restarted") == {"small"}
    after = plan(fleet, "restarted")["classes"][0]
    assert (after["id"], after["totals"]["jobs"]) == (before["id"], before["totals"]["jobs"] + 5)
