"""Two hosts as separate workers. `shared` is a function that answers with its host's name."""

import pytest

from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until
from tests.support.hardware import GIB, PROBE, set_hardware
from tests.support.registry import wait_for_offers, wait_for_states

CONFIG = """
[hosts]
probes = ["{probe}"]

[models.shared]
adapter = "python"
runtime = "local"
model = "where:answer"
concurrency = 2

[models.served]
adapter = "ollama"
runtime = "local"
url = "{url}"
model = "served"
concurrency = 2

[models.left]
adapter = "python"
runtime = "local"
model = "where:answer"
hosts = ["a"]
gpus = [0]

[models.right]
adapter = "python"
runtime = "local"
model = "where:answer"
hosts = ["a"]
gpus = [1]

[routes.gpus]
primary = "left"
fallbacks = ["right"]

[routes.shared]
primary = "shared"

[routes.served]
primary = "served"
"""
WHERE = """
import os, pathlib, time

HOST = os.environ["MODELFLEET_HOST"]
assert HOST != "broken"

def answer(request):
    if request["messages"][-1]["content"] == "hold":
        pathlib.Path(f"holding-{HOST}").touch()
        while not pathlib.Path("release").exists():
            time.sleep(0.02)
    time.sleep(0.02)
    return HOST
"""


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        provider.model("served")
        yield provider


@pytest.fixture(scope="module")
def fleet(provider):
    fleet = Fleet(CONFIG.format(probe=PROBE, url=provider.url), env={"MODELFLEET_HOST": "a"})
    (fleet.folder / "where.py").write_text(WHERE)
    with fleet:
        fleet.start_worker("host", host="b")
        wait_for_states(fleet, "shared", a=None, b=None)
        yield fleet


@pytest.fixture
def client(fleet):
    yield fleet.client()
    for host in "ab":
        set_hardware(fleet, host)
    wait_for_states(fleet, "shared", a=None, b=None)


def hosts_of(client, count=24, **options):
    return {result.text for result in client.map("shared", ["hi"] * count, **options)}


def test_a_new_host_shares_the_queue(client):
    until(lambda: hosts_of(client) == {"a", "b"})


@pytest.mark.parametrize(
    ("reading", "code"),
    [({"memory_free": GIB // 10}, "memory_pressure"), ({"temperature": 99}, "thermal_pressure")],
)
def test_jobs_leave_a_host_under_pressure_and_come_back(fleet, client, reading, code):
    set_hardware(fleet, "a", **reading)
    wait_for_states(fleet, "shared", a=code, b=None)
    assert hosts_of(client) == {"b"}
    set_hardware(fleet, "a")
    until(lambda: "a" in hosts_of(client))


def test_a_host_whose_runtime_is_not_healthy_takes_nothing(fleet, client):
    worker = fleet.start_worker("host", host="broken")
    wait_for_states(fleet, "shared", broken="model_missing")
    assert hosts_of(client) <= {"a", "b"}
    worker.terminate()
    wait_for_offers(fleet, "shared", lambda offers: "broken" not in offers)


def test_a_hot_gpu_pauses_only_its_own_model(fleet, client):
    assert list(wait_for_states(fleet, "left", a="hardware_missing")) == ["a"]
    set_hardware(fleet, "a", gpus=[{}, {}])
    until(lambda: client.submit("gpus", "hi").result(60).model == "left")
    set_hardware(fleet, "a", gpus=[{"throttled": True}, {}])
    wait_for_states(fleet, "left", a="thermal_pressure")
    assert client.submit("gpus", "hi").result(60).model == "right"


def test_a_jobs_limit_on_pressure_rules_out_one_host(fleet, client):
    set_hardware(fleet, "b", temperature=80)
    wait_for_offers(fleet, "shared", lambda offers: offers["b"].pressure == 0.8)
    until(lambda: hosts_of(client, max_pressure=0.5) == {"a"})
    assert hosts_of(client, max_pressure=0.5) == {"a"}


def test_unknown_energy_is_not_zero(fleet, client):
    set_hardware(fleet, "a", watts=None)
    until(lambda: hosts_of(client) == {"a", "b"})
    wait_for_offers(fleet, "shared", lambda offers: offers["a"].energy is None and offers["b"].energy)
    until(lambda: hosts_of(client, max_energy=1000) == {"b"})
    assert hosts_of(client, max_energy=1000) == {"b"}


def test_drain_finishes_what_runs_and_takes_no_more(fleet, client):
    held = client.submit("shared", "hold")
    busy = until(lambda: next(fleet.folder.glob("holding-*"), None)).name[-1]
    other = "ab".replace(busy, "")
    draining = fleet.spawn("drain", busy)
    wait_for_states(fleet, "shared", **{busy: "draining"})
    assert hosts_of(client) == {other}
    assert draining.poll() is None
    (fleet.folder / "release").touch()
    assert held.result(60).text == busy
    assert draining.wait(60) == 0
    fleet.cli("drain", busy, "--resume")
    until(lambda: busy in hosts_of(client))
    assert "Choose from: a, b" in fleet.cli("drain", "nowhere", check=False).stderr


def test_drain_waits_for_every_worker_of_a_host(fleet, client):
    for stale in (fleet.folder / "release", *fleet.folder.glob("holding-*")):
        stale.unlink(missing_ok=True)
    held = client.submit("shared", "hold")
    busy = until(lambda: next(fleet.folder.glob("holding-*"), None)).name[-1]
    idle = fleet.start_worker("host", host=busy)
    until(lambda: fleet.redis().hlen("mf:registry:evidence") == 4)  # a, b, this one and the cloud worker
    draining = fleet.spawn("drain", busy)
    wait_for_states(fleet, "shared", **{busy: "draining"})
    for _ in range(4):
        hosts = {host["offer"]["host"]: host["running"] for host in fleet.json("models", "shared")["hosts"]}
        assert (hosts[busy], draining.poll()) == (1, None)
    (fleet.folder / "release").touch()
    assert (held.result(60).text, draining.wait(60)) == (busy, 0)
    idle.terminate()
    assert idle.wait(60) == 0
    fleet.cli("drain", busy, "--resume")
    until(lambda: busy in hosts_of(client))


def test_a_restricted_job_runs_only_on_the_host_that_submitted_it(fleet, client, monkeypatch):
    senders = {}
    for host in "ab":
        monkeypatch.setenv("MODELFLEET_HOST", host)
        senders[host] = fleet.client()
        assert hosts_of(senders[host], 8, classification="restricted") == {host}
    set_hardware(fleet, "b", temperature=99)
    wait_for_states(fleet, "shared", b="thermal_pressure")
    waiting = senders["b"].submit("shared", "hi", classification="restricted")
    assert hosts_of(client) == {"a"}
    assert waiting.status().state in ("queued", "running")
    set_hardware(fleet, "b")
    assert waiting.result(60).text == "b"


def test_with_no_model_jobs_wait_or_fail_and_the_rest_goes_on(fleet, client, provider):
    earlier = client.submit("served", "hi")
    earlier.result(60)
    provider.up = False
    wait_for_states(fleet, "served", a="runtime_unreachable", b="runtime_unreachable")
    waiting = client.submit("served", "hi")
    http = fleet.http()
    refused = http.post(
        "/v1/chat/completions", json={"model": "served", "messages": [{"role": "user", "content": "x"}]}
    )
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "no_eligible_provider")
    assert http.get(f"/v1/jobs/{earlier.id}").json()["state"] == "succeeded"
    assert "nothing answers at its `url`" in fleet.cli("models").stdout
    assert waiting.status().state == "queued"
    provider.up = True
    assert waiting.result(60).text


def test_hardware_and_attestation_are_shown(fleet):
    hosts = fleet.json("models", "--hosts")
    assert [(host["host"], host["signature"]) for host in hosts] == [("a", "enrolled"), ("b", "enrolled")]
    claims = fleet.json("models", "served")["hosts"][0]["attestation"]
    assert {claim for claim, (basis, _) in claims.items() if basis == "declared"} == {
        "tool_traffic",
        "logs",
        "crash_reports",
        "retrieval",
    }
