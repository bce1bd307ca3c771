"""Approvals, through a real fleet."""

import json
import threading

import pytest

from modelfleet.testing import Provider
from tests.support.commands import report, run
from tests.support.fleet import Fleet, until

MARKER = "zebra-marker"
CONFIG = """
[models.small]
adapter = "openai"
runtime = "local"
url = "{local}"
model = "small"

[models.other]
adapter = "openai"
runtime = "local"
url = "{local}"
model = "other"

[models.big]
adapter = "openai"
runtime = "cloud"
url = "{cloud}{path}"
model = "big"
price = {{ request = "{price}" }}

[models.marked]
adapter = "openai"
runtime = "local"
url = "{local}"
model = "marked"
needs_approval = true

[routes.asking]
primary = "small"
fallbacks = ["big"]
retries = 0
boundary = "cloud"

[routes.allowing]
primary = "small"
fallbacks = ["big"]
boundary = "cloud"
cloud_fallback = "allow"

[routes.exact]
primary = "big"
retries = 0
boundary = "cloud"
approve_above = "{price}"
approve_tools = ["refund"]

[routes.all]
primary = "marked"
fallbacks = ["big"]
retries = 0
boundary = "cloud"
approve_above = "0.009999999999"

[routes.reviewed]
primary = "small"
retries = 0
boundary = "cloud"
validate = {{ review = "big" }}

[routes.outside]
consult = {{ models = ["big", "other"], releases = {{ big = "outline" }} }}
[routes.outside.releases.outline]
part = "design"
redact = {{ words = "{marker}" }}
question = "Well?"
classification = "public"

[routes."version-{price}{path}"]
primary = "small"
"""


class Rig:
    def __init__(self, local, cloud):
        self.local, self.cloud = local, cloud

    def config(self, price="0.01", path=""):
        urls = {"local": self.local.url, "cloud": self.cloud.url, "path": path}
        return CONFIG.format(price=price, marker=MARKER, **urls)

    def configure(self, price="0.01", path=""):
        self.fleet.configure(self.config(price, path))
        until(lambda: f'"version-{price}{path}"' in self.http.get("/v1/models").text)

    def ask(self, route, prompt=MARKER, **options):
        job = self.client.submit(route, prompt, **options)
        assert job.wait(60, approval=True).state == "awaiting_approval"
        return job

    def pending(self, job):
        return {one["subject"]: one for one in self.http.get("/v1/approvals").json()["data"] if one["job"] == job.id}

    def decide(self, name, verb="approve"):
        return self.http.post(f"/v1/approvals/{name}/{verb}")

    def states(self, job):
        told = report(self.fleet.site, "explain", job.id)
        return {one["subject"]: one["state"] for one in told["approvals"]}


@pytest.fixture(scope="module")
def shared():
    with Provider() as local, Provider() as cloud:
        for name in ("small", "other", "marked"):
            local.model(name)
        rig = Rig(local, cloud)
        with Fleet(rig.config()) as rig.fleet:
            rig.client, rig.http = rig.fleet.client(), rig.fleet.http()
            yield rig


@pytest.fixture
def rig(shared):
    shared.configure()
    shared.local.clear()
    shared.cloud.clear()
    shared.local.model("small")
    shared.cloud.model("big")
    return shared


def test_a_cloud_fallback_is_asked_for_before_the_first_attempt(rig):
    request = {"model": "asking", "messages": [{"role": "user", "content": MARKER}]}
    refused = rig.http.post("/v1/chat/completions", json=request)
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "approval_required")
    job = rig.client.job(refused.json()["error"]["job"])
    assert not rig.local.requests and not rig.cloud.requests

    (challenge,) = [one for one in report(rig.fleet.site, "approvals") if one["job"] == job.id]
    assert (challenge["subject"], challenge["dearest"]) == ("cloud", "0.01")
    assert set(challenge["fingerprints"]) == {
        *("decision", "plan", "requirements", "catalogue", "policies", "evidence", "content")
    }
    assert {"transient", "unavailable"} <= set(challenge["triggers"])
    (part,) = challenge["manifest"]
    assert (part["model"], part["endpoint"], len(part["digest"])) == ("big", rig.cloud.url, 64)
    shown = run(rig.fleet.site, "approvals") + run(rig.fleet.site, "approvals", job.id)
    assert challenge["id"] in shown
    assert MARKER not in shown + json.dumps(challenge)

    rig.local.model("small", faults=["server_error"])
    run(rig.fleet.site, "approve", challenge["id"])
    assert job.result(60).model == "big"
    assert rig.states(job) == {"cloud": "consumed"}
    assert rig.decide(challenge["id"]).status_code == 409
    log = run(rig.fleet.site, "audit", "--job", job.id, "--json")
    assert [json.loads(line)["event"] for line in log.splitlines()] == ["granted", "dispatch"]


def test_what_needs_no_approval_is_not_asked_about(rig):
    for route in ("allowing", "exact"):
        assert rig.client.submit(route, "hi").wait(60, approval=True).state == "succeeded"


def test_the_three_approvals_are_independent_and_consumed_together(rig):
    job = rig.ask("all")
    challenges = rig.pending(job)
    assert set(challenges) == {"money", "cloud", "use"}
    for subject in ("cloud", "money"):
        assert rig.decide(challenges[subject]["id"]).json() == {"granted": [challenges[subject]["id"]]}
    assert rig.states(job) == {"money": "granted", "cloud": "granted", "use": "pending"}
    assert job.status().state == "awaiting_approval"
    assert not rig.local.requests
    rig.decide(challenges["use"]["id"])
    assert job.result(60).model == "marked"
    assert set(rig.states(job).values()) == {"consumed"}


def test_one_denial_ends_the_job(rig):
    job = rig.ask("all")
    rig.decide(rig.pending(job)["money"]["id"])
    run(rig.fleet.site, "deny", rig.pending(job)["cloud"]["id"])
    assert job.wait(60).error.code == "approval_denied"
    assert rig.states(job) == {"money": "granted", "cloud": "denied", "use": "lapsed"}
    assert rig.decide(job.id).status_code == 409
    assert not rig.pending(job) and not rig.local.requests


@pytest.mark.parametrize("name", ["refund", "Refund"])
def test_a_marked_tool_needs_an_approval(rig, name):
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}]
    job = rig.ask("exact", {"messages": [{"role": "user", "content": "hi"}], "tools": tools})
    assert list(rig.pending(job)) == ["use"]


def test_a_producers_key_cannot_see_or_decide(rig):
    producer = rig.fleet.http(report(rig.fleet.site, "keys", "create", "backend")["key"])
    job = producer.post("/v1/jobs", json={"model": "asking", "messages": [{"role": "user", "content": "hi"}]}).json()
    job = rig.client.job(job["id"])
    until(lambda: rig.pending(job))
    assert producer.get("/v1/approvals").status_code == 403
    for verb in ("approve", "deny"):
        assert producer.post(f"/v1/approvals/{job.id}/{verb}").status_code == 403
    assert rig.states(job) == {"cloud": "pending"}


def test_a_grant_is_for_one_job_and_its_digests_confirm_no_guess(rig):
    first, second = rig.ask("asking"), rig.ask("asking")
    one, other = rig.pending(first)["cloud"], rig.pending(second)["cloud"]
    assert one["manifest"][0]["digest"] != other["manifest"][0]["digest"]
    assert rig.decide(one["id"].replace(first.id, second.id)).status_code == 409
    rig.decide(one["id"])
    first.result(60)
    assert second.status().state == "awaiting_approval"


def test_renewed_evidence_needs_no_new_approval(rig):
    job = rig.ask("asking")
    rig.local.model("small", faults=["server_error"])
    assert all(result.state == "succeeded" for result in rig.client.map("allowing", ["hi"] * 20))
    presence = rig.fleet.redis()
    before = presence.hgetall("mf:presence")
    until(lambda: all(before.get(worker) != report for worker, report in presence.hgetall("mf:presence").items()))
    rig.decide(job.id)
    until(lambda: job.status().state == "succeeded")


def test_a_changed_candidate_needs_a_new_approval(rig):
    job = rig.ask("asking")
    old = rig.pending(job)["cloud"]
    rig.configure(price="0.02")
    rig.decide(old["id"])
    new = until(lambda: rig.pending(job))["cloud"]
    assert (new["id"] != old["id"], new["dearest"]) == (True, "0.02")
    assert rig.decide(old["id"]).status_code == 409
    assert not rig.local.requests
    rig.decide(new["id"])
    assert job.result(60).model == "small"


def test_an_endpoint_that_changes_under_an_approved_job_gets_nothing(rig):
    hold = threading.Event()
    rig.local.model("small", hold=hold, faults=["server_error"])
    job = rig.ask("asking")
    rig.decide(job.id)
    until(lambda: rig.local.requests)
    rig.configure(path="/v1")
    hold.set()
    assert job.wait(60).error.code == "dispatch_refused"
    assert not rig.cloud.requests
    assert "reason=unapproved" in run(rig.fleet.site, "audit", "--job", job.id)


def test_an_approved_job_that_meets_an_outage_is_not_asked_about_again(rig):
    tools = [{"type": "function", "function": {"name": "refund"}}]
    job = rig.ask("exact", {"messages": [{"role": "user", "content": "hi"}], "tools": tools})
    rig.cloud.model("big", faults=["rate_limit"])
    rig.decide(job.id)
    assert job.result(60).model == "big"
    assert len(rig.cloud.requests) == 2


def test_no_approval_widens_a_boundary(rig):
    for classification in ("confidential", "restricted"):
        rig.local.model("marked", faults=["server_error"])
        job = rig.ask("all", classification=classification)
        (challenge,) = rig.pending(job).values()
        assert (challenge["subject"], challenge["manifest"]) == ("use", [])
        rig.decide(job.id)
        assert job.wait(60).error.code == "provider_error"
    assert not rig.cloud.requests


def test_an_answer_that_goes_to_a_cloud_reviewer_has_its_own_permit(rig):
    rig.local.model("small", reply="made along the way")
    job = rig.ask("reviewed")
    challenge = rig.pending(job)["cloud"]
    assert "the answer" in challenge["manifest"][0]["scope"]
    rig.decide(job.id)
    job.wait(60)
    (sent,) = rig.cloud.requests
    assert b"made along the way" in sent.raw
    _, dispatch = map(json.loads, run(rig.fleet.site, "audit", "--job", job.id, "--json").splitlines())
    assert int(dispatch["bytes"]) == len(sent.raw)


def test_a_released_part_needs_an_approval(rig):
    documents = [{"name": "design", "text": f"The {MARKER} has two tiers.", "classification": "confidential"}]
    job = rig.ask("outside", documents=documents)
    assert "redacted" in rig.pending(job)["cloud"]["manifest"][0]["scope"]
    assert not rig.cloud.requests
    rig.decide(job.id)
    job.wait(60)
    assert b"two tiers" in rig.cloud.received and MARKER.encode() not in rig.cloud.received


def test_a_challenge_ends_with_its_job(rig):
    late, cancelled, erased = rig.ask("asking", deadline=6), rig.ask("asking"), rig.ask("asking")
    cancelled.cancel()
    erased.erase()
    assert late.wait(60).error.code == "deadline_exceeded"
    assert [rig.decide(job.id).status_code for job in (late, cancelled, erased)] == [409, 409, 404]
    assert not any(map(rig.pending, (late, cancelled, erased)))
    assert erased.id.encode() not in b"".join(rig.fleet.redis().zrange("mf:awaiting", 0, -1))


def test_a_whole_batch_is_decided_at_once(rig, monkeypatch):
    monkeypatch.setattr("modelfleet.store.approvals._FIRST_READ", 7)
    body = {"model": "asking", "messages": [{"role": "user", "content": "hi"}]}
    line = {"method": "POST", "url": "/v1/chat/completions", "body": body}
    lines = "\n".join(json.dumps(line | {"custom_id": str(number)}) for number in range(30))
    upload = rig.http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("in.jsonl", lines)})
    assert upload.is_success, upload.text
    order = {"input_file_id": upload.json()["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    batch, apart = rig.http.post("/v1/batches", json=order).json()["id"], rig.ask("asking")
    until(lambda: len(rig.http.get("/v1/approvals", params={"batch": batch}).json()["data"]) == 30)
    assert f"{batch}  batch of 30, route asking, key admin, at most 0.30 USD" in run(rig.fleet.site, "approvals")
    assert len(report(rig.fleet.site, "approve", batch)["granted"]) == 30
    until(lambda: rig.http.get(f"/v1/batches/{batch}").json()["request_counts"]["completed"] == 30)
    assert apart.status().state == "awaiting_approval"
