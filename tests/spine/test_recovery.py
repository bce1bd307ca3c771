"""Nothing is lost when a process dies. The chaos run goes further."""

import threading

from modelfleet.store import keys
from tests.support.fleet import until


def test_killing_the_host_in_the_middle_of_a_thousand_jobs_loses_none(fleet, client, provider):
    provider.models["other"].first_token = 0.005
    answers = []
    for result in client.map("other", [f"job {n}" for n in range(1000)]):
        answers.append(result.text)
        if len(answers) == 300:
            fleet.kill("host")
    assert answers == [f"JOB {n}" for n in range(1000)]


def test_a_cloud_call_whose_worker_died_is_charged_and_goes_on_by_its_plan(fleet, client, provider):
    provider.models["big"].hold = threading.Event()
    job = client.submit("big", "risky")
    until(lambda: provider.calls("big"))
    provider.models["big"].hold = None
    fleet.kill("cloud")
    result = job.result(60)
    assert (result.text, result.cost, result.estimated) == ("RISKY", 2 * 10**10, True)
    assert len(provider.calls("big")) == 2


def test_a_fleet_that_is_stopped_carries_on_with_its_queue(fleet, client, provider):
    provider.models["local"].first_token = 0.3
    jobs = [client.submit("local", f"job {n}") for n in range(40)]
    until(lambda: provider.calls("local"))
    assert fleet.stop() == 0
    assert len(provider.calls("local")) < 40
    provider.models["local"].first_token = 0
    fleet.start()
    assert [job.result(60).text for job in jobs] == [f"JOB {n}" for n in range(40)]
    assert len(provider.calls("local")) == 40


def test_ended_jobs_leave_nothing_that_does_not_expire(fleet, client):
    "".join(client.submit("big", "streamed", stream=True).stream())
    redis = fleet.redis()
    for key in (keys.DEADLINES, keys.TIMERS, keys.PUBLISHED, keys.LEASES, keys.LOAD, keys.LANES + "route"):
        assert not redis.exists(key), key
    assert all(redis.ttl(key) > 0 for prefix in (keys.JOB, keys.FRAMES) for key in redis.keys(prefix + "*"))
    counts = redis.hgetall(keys.COUNTS)
    assert counts[b"bytes"] == counts[b"state|queued"] == counts[b"state|running"] == b"0"
