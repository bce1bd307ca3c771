"""Jobs through a real fleet, as producers and operators see them."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest

import modelfleet
from modelfleet import Client, FleetError
from modelfleet.config.site import Site
from modelfleet.store import keys
from modelfleet.store.connection import address_of, embedded_socket
from modelfleet.store.secrets import Secrets
from modelfleet.workers.app import configure
from tests.support.fleet import ROOT, until


def hold(provider, model):
    provider.models[model].hold = release = threading.Event()
    return release


@pytest.mark.parametrize(("route", "cost"), [("local", 0), ("other", 0), ("big", 10**10)])
def test_a_job_is_answered(client, route, cost):
    result = client.submit(route, "hello").result(30)
    assert (result.state, result.text, result.model, result.cost) == ("succeeded", "HELLO", route, cost)
    assert result.usd * 10**12 == cost
    assert client.job(result.id).status() == result


def test_text_is_streamed(client):
    assert "".join(client.submit("big", "one two three", stream=True).stream()) == "ONE TWO THREE"
    assert "".join(client.submit("big", "not asked for").stream()) == "NOT ASKED FOR"


def test_map_keeps_order_and_a_bad_prompt_costs_only_itself(client):
    results = list(client.map("other", [f"p{n}" for n in range(20)] + [[]] + ["last"], window=5))
    assert [result.text for result in results[:20]] == [f"P{n}" for n in range(20)]
    assert (results[20].error.code, results[21].text) == ("invalid_request", "LAST")
    with pytest.raises(FleetError, match="messages"):
        _ = results[20].text


async def test_the_async_client_is_its_twin(fleet):
    async with fleet.async_client() as client:
        assert [result.text async for result in client.map("big", "abc")] == list("ABC")
        jobs = await asyncio.gather(*(client.submit("local", "once", idempotency_key="raced") for _ in range(20)))
        assert {(await job.result(30)).id for job in jobs} == {jobs[0].id}


def test_an_idempotency_key_runs_a_job_once(client, provider):
    first = client.submit("big", "pay", idempotency_key="order-1").result(30)
    assert client.submit("big", "pay", idempotency_key="order-1").result(30) == first
    assert len(provider.calls("big")) == 1
    with pytest.raises(FleetError, match="different request"):
        client.submit("big", "pay more", idempotency_key="order-1")


def test_cancelling_stops_the_call_and_charges_its_ceiling(client, provider, fleet):
    hold(provider, "big")
    job = client.submit("big", "slow")
    call = until(lambda: provider.calls("big"))[0]
    with pytest.raises(TimeoutError):
        job.result(0.05)
    result = job.cancel()
    assert (result.state, result.cost, result.estimated) == ("cancelled", 10**10, True)
    until(lambda: call.abandoned)
    redis = fleet.redis()
    assert [redis.hget(key, "held") for key in redis.keys(keys.BUDGET + "*")] == [b"0"]


def test_leaving_a_map_cancels_what_it_had_sent(fleet, provider):
    provider.models["local"].first_token = 0.2
    with fleet.client() as client:
        next(client.map("local", ["a"] * 30))
    assert fleet.redis().zcard(keys.DEADLINES) == 0
    assert len(provider.calls("local")) < 30


def test_a_deadline_ends_a_job(client, provider):
    hold(provider, "local")
    assert client.submit("local", "slow", deadline=0.3).wait(30).error.code == "deadline_exceeded"


def test_what_a_host_has_claimed_ahead_goes_back_when_its_calls_turn_long(client, provider, fleet):
    first, second = threading.Event(), threading.Event()

    def reply(request):
        if request.prompt == "last brief one":
            provider.models["local"].hold = second
        return "ok"

    provider.model("local", reply=reply, hold=first)
    prompts = [*["brief"] * 20, "last brief one", *["long"] * 8]
    jobs, redis = [client.submit("local", prompt) for prompt in prompts], fleet.redis()
    first.set()
    until(lambda: provider.models["local"].hold is second and provider.active == 2)
    until(lambda: redis.zcard(keys.LEASES) == 2 and redis.llen("run.local") == 2)
    second.set()
    assert [job.result(30).text for job in jobs] == ["ok"] * len(prompts)
    assert len(provider.calls("local")) == len(prompts)


def test_a_host_takes_no_more_than_its_slots_and_the_backlog_is_fair(client, provider, fleet):
    until(lambda: not provider.active)
    provider.clear()
    release = hold(provider, "local")
    jobs = [client.submit("local", f"bulk {n}") for n in range(30)]
    jobs += [client.submit("twin", "single"), client.submit("local", "urgent", priority="high")]
    redis = fleet.redis()
    until(lambda: provider.active == 2 and redis.zcard(f"{keys.LANE}route|run.local") == 28)
    until(lambda: redis.llen("run.local") == 2)
    assert client.submit("other", "free").result(30).text == "FREE"
    release.set()
    for job in jobs:
        job.result(30)
    order = [call.prompt for call in provider.calls("local")]
    assert order.index("urgent") <= 6
    assert order.index("single") <= 9


def test_a_vanished_message_is_sent_again(client, provider, fleet):
    release, redis = hold(provider, "local"), fleet.redis()
    jobs = [client.submit("local", f"job {n}") for n in range(4)]
    until(lambda: provider.active == 2 and redis.llen("run.local") == 2)
    redis.delete("run.local")
    release.set()
    assert [job.result(60).text for job in jobs] == [f"JOB {n}" for n in range(4)]
    assert len(provider.calls("local")) == 4


def test_a_repeated_message_changes_nothing(client, provider, fleet):
    release, redis = hold(provider, "local"), fleet.redis()
    jobs = [client.submit("local", f"job {n}") for n in range(3)]
    until(lambda: provider.active == 2 and redis.llen("run.local") == 1)
    redis.lpush("run.local", *redis.lrange("run.local", 0, 0) * 5)
    release.set()
    for job in jobs:
        job.result(30)
    until(lambda: not redis.llen("run.local"))
    assert len(provider.calls("local")) == 3


def test_celery_sees_every_worker_queue_and_running_task(client, provider, fleet):
    release = hold(provider, "big")
    job = client.submit("big", "watched")
    until(lambda: provider.active)
    inspect = configure(address_of(fleet.site)).control.inspect(timeout=20, limit=4)
    queues = {queue["name"] for listed in inspect.active_queues().values() for queue in listed}
    assert {"route", "run.local", "run.other", "cloud.big"} <= queues
    attempts = [task for tasks in inspect.active().values() for task in tasks if task["name"] == "modelfleet.attempt"]
    assert [task["id"].split(".")[0] for task in attempts] == [job.id]
    release.set()
    assert job.result(30).text == "WATCHED"


def test_a_job_can_be_asked_listed_retried_and_erased(fleet, provider):
    assert fleet.cli("ask", "big", "-", input="from stdin").stdout == "FROM STDIN\n"
    provider.models["big"].faults = ["bad_request"]
    assert fleet.cli("ask", "big", "again", check=False).returncode == 1
    failed = fleet.json("jobs", "--state", "failed", "--route", "big")[0]["id"]
    assert fleet.json("jobs", "show", failed)["request"]["body"]["messages"][0]["content"] == "again"
    retried = fleet.client().job(fleet.json("jobs", "retry", failed)["id"])
    assert retried.result(30).text == "AGAIN"
    assert fleet.json("jobs", "erase", failed)["erased"] == 2
    with pytest.raises(FleetError, match="no job"):
        retried.status()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["ask", "lokal", "hi"], "Did you mean 'local'?"),
        (["ask", "local", "hi", "--classification", "secret"], "classification"),
        (["jobs", "--data", "elsewhere"], "Is `modelfleet up` running"),
        (["jobs", "--redis", "localhost:6379"], "must start with"),
    ],
)
def test_bad_input_gets_a_short_message(fleet, arguments, said):
    done = fleet.cli(*arguments, check=False)
    assert done.returncode == 1
    assert said in done.stderr


def test_a_client_survives_a_fork(client):
    client.submit("local", "parent").result(30)
    if (child := os.fork()) == 0:
        os._exit(client.submit("local", "child").wait(30).state != "succeeded")
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("field", ["classification", "Fleet", "extra_body"])
def test_an_option_outside_the_fleet_key_is_refused(client, field):
    with pytest.raises(FleetError, match=f"`{field}` has no effect here"):
        client.submit("local", {"messages": [{"role": "user", "content": "hi"}], field: "restricted"})


def test_a_producer_with_another_fleets_keys_is_refused(fleet, tmp_path):
    Secrets.ensure(Site(fleet.site.config, tmp_path, None))
    stranger = Client(data=tmp_path, redis=f"unix://{embedded_socket(fleet.site)}")
    with stranger, pytest.raises(FleetError, match="another fleet's keys"):
        stranger.submit("local", "hi")


def test_settings_reload_and_a_broken_file_is_refused(fleet, client):
    good = fleet.site.config.read_text()
    fleet.configure(good + '[routes.added]\nprimary = "nobody"')
    until(lambda: "no model is named 'nobody'" in fleet.logs())
    assert client.submit("local", "still").result(30).text == "STILL"
    fleet.configure(good + '[routes.added]\nprimary = "local"')
    until(lambda: fleet.logs().count("config_published") == 2)
    assert client.submit("added", "new").result(30).text == "NEW"


def test_a_producer_imports_no_worker_or_web_code():
    code = "import sys; from modelfleet import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"celery", "starlette", "aiohttp", "modelfleet.workers", "modelfleet.probes"} & set(loaded)
    assert modelfleet.__all__ == ["AsyncClient", "AsyncJob", "Client", "FleetError", "JobHandle", "Result"]
