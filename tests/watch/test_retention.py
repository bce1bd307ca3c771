"""What a job leaves in the store, and for how long."""

import json

import pytest

from modelfleet import FleetError
from modelfleet.store.connection import FORMAT
from modelfleet.testing import Provider
from tests.support.checks import document
from tests.support.fleet import Fleet, until

SETTINGS = """
limits.retention = {retention}

[models]
small = {{ adapter = "openai", runtime = "local", url = "{url}", model = "small" }}
big = {{ adapter = "openai", runtime = "cloud", url = "{url}", model = "big", price.request = "0.01" }}

[routes]
vetted = {{ primary = "big", secondaries = ["small"], boundary = "cloud" }}
asking = {{ primary = "small", fallbacks = ["big"], boundary = "cloud" }}
"""


@pytest.fixture(scope="module")
def fleet():
    with Provider() as provider:
        provider.model("small")
        with Fleet(SETTINGS.format(url=provider.url, retention=3600)) as fleet:
            fleet.provider, fleet.store, fleet.python = provider, fleet.redis(), fleet.client()
            yield fleet


def standings(fleet):
    stored = (fleet.store.hget(key, "standing") for key in fleet.store.scan_iter("mf:job:*"))
    return [json.loads(standing) for standing in stored if standing]


def holding(fleet, job):
    """The keys that name a job, or hold its id."""
    store = fleet.store
    read = {
        b"string": store.get,
        b"hash": store.hgetall,
        b"set": store.smembers,
        b"list": lambda key: store.lrange(key, 0, -1),
        b"zset": lambda key: store.zrange(key, 0, -1),
    }
    return [key for key in store.scan_iter() if job in f"{key} {read.get(store.type(key), str)(key)}"]


def test_erasing_a_job_takes_its_stream_its_sample_and_its_replays_at_once(fleet):
    for number in range(6):
        fleet.python.submit("vetted", f"Name the number after {number}, in words.", stream=True).result(60)
    replay = until(lambda: next((job for job in standings(fleet) if job.get("parent")), None))
    assert replay["format"] == int(fleet.store.get("mf:format")) == FORMAT
    assert fleet.python.job(replay["parent"]).erase() >= 2
    for job in (replay["parent"], replay["id"]):
        assert not fleet.store.keys(f"*{job}*")
        with pytest.raises(FleetError, match="no job"):
            fleet.python.job(job).status()
        until(lambda job=job: not holding(fleet, job))


def test_jobs_samples_and_artifacts_expire_after_the_retention(fleet):
    version = fleet.store.hget("mf:settings", "version")
    fleet.configure(SETTINGS.format(url=fleet.provider.url, retention=1.5))
    until(lambda: fleet.store.hget("mf:settings", "version") != version)
    waiting = fleet.python.submit("asking", "Hello")
    jobs = [fleet.python.submit("vetted", f"Name the number after {n}, in words.", stream=True) for n in range(4)]
    jobs.append(fleet.python.submit("asking", "Hello", documents=[document()]))
    assert [job.wait(60).state for job in jobs] == ["succeeded"] * 5
    until(lambda: not any(holding(fleet, job.id) for job in jobs))
    assert waiting.status().state == "awaiting_approval"
    waiting.cancel()
    until(lambda: not fleet.store.keys(f"*{waiting.id}*"))
