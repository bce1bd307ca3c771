"""API keys: what each may use and see, its rate limits, and its share of a busy model."""

import itertools
import threading

import openai
import pytest

from modelfleet.config.keys import KeySettings
from modelfleet.store import api_keys
from modelfleet.store.connection import Store
from tests.support.fleet import until
from tests.support.requests import batch_line, chat, code_of, ended_batch, outputs_in, start_batch

names = (f"team-{number}" for number in itertools.count())


@pytest.fixture
async def new_key(fleet):
    async with await Store.open(fleet.site) as store:
        yield lambda **settings: api_keys.create(store, KeySettings(name=next(names), **settings))


def test_a_key_is_created_limited_listed_and_revoked_by_command(fleet, provider):
    options = ("--route", "either", "--boundary", "fleet", "--budget", "2.50", "--per", "month", "--rpm", 100)
    secret = fleet.cli("keys", "create", "shop", *options, "--require", "training = false").stdout.strip()
    http = fleet.http(secret)
    assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["either"]
    assert code_of(http.post("/v1/jobs", json=chat("cloud"))) == (403, "permission_denied")
    assert http.post("/v1/chat/completions", json=chat("either")).headers["x-modelfleet-model"] == "local"
    assert code_of(http.get("/v1/approvals")) == (403, "permission_denied")
    assert not provider.calls("cloud")

    listed = next(key for key in fleet.json("keys", "list") if key["name"] == "shop")
    assert (listed["budget"], listed["training"]) == ({"limit": "2.50", "per": "month"}, False)
    assert not any(secret.encode() in path.read_bytes() for path in fleet.site.data.rglob("*") if path.is_file())
    assert "already named" in fleet.cli("keys", "create", "shop", check=False).stderr
    fleet.cli("keys", "revoke", "shop")
    assert code_of(http.get("/v1/models")) == (401, "invalid_api_key")


def test_no_key_can_take_the_administrators_name():
    with pytest.raises(ValueError, match="administrator"):
        KeySettings(name="admin")


async def test_a_keys_budget_stops_it_alone(fleet, new_key):
    limited = fleet.http(await new_key(budget={"limit": "0.02"}))
    statuses = [limited.post("/v1/chat/completions", json=chat("claude")).status_code for _ in range(3)]
    assert statuses == [200, 200, 402]
    assert fleet.http().post("/v1/chat/completions", json=chat("claude")).is_success


async def test_a_key_sees_only_its_own_jobs_files_and_batches(fleet, new_key, client_of):
    ours, theirs = await new_key(), await new_key()
    same = {"json": chat("local"), "headers": {"Idempotency-Key": "1"}}
    job = fleet.http(ours).post("/v1/jobs", **same).json()["id"]
    batch = ended_batch(client_of(ours), start_batch(client_of(ours), [batch_line("a", "local", "hi")]))
    files = [f"/v1/files/{file}" for file in (batch.input_file_id, batch.output_file_id)]
    reads = [*(f"/v1/jobs/{job}{tail}" for tail in ("", "/stream", "/explanation")), f"/v1/batches/{batch.id}"]
    reads += [*files, *(f"{file}/content" for file in files)]

    other, owner, administrator = fleet.http(theirs), fleet.http(ours), fleet.http()
    refused = [other.get(path) for path in reads] + [other.delete(path) for path in (f"/v1/jobs/{job}", *files)]
    refused.append(other.post(f"/v1/batches/{batch.id}/cancel"))
    refused.append(other.post("/v1/batches", json={"input_file_id": batch.input_file_id, "endpoint": batch.endpoint}))
    assert {code_of(reply) for reply in refused} == {(404, "not_found")}
    assert other.get(f"/v1/jobs/{job}").text == other.get("/v1/jobs/job_none").text
    assert other.get("/v1/files").json()["data"] == other.get("/v1/batches").json()["data"] == []
    assert other.post("/v1/jobs", **same).json()["id"] != job
    assert all(http.get(path).is_success for http in (owner, administrator) for path in reads)


async def test_requests_per_minute_hold_across_endpoints(fleet, new_key, client_of):
    key = await new_key(requests_per_minute=2)
    http = fleet.http(key)
    assert http.post("/v1/jobs", json=chat("local")).is_success
    assert http.post("/v1/embeddings", json={"model": "local", "input": "a"}).is_success
    with pytest.raises(openai.RateLimitError) as raised:
        client_of(key).with_options(max_retries=0).chat.completions.create(**chat("local"))
    assert 1 <= int(raised.value.response.headers["retry-after"]) <= 30


async def test_tokens_per_minute_count_the_prompt_and_the_cap(fleet, new_key):
    http = fleet.http(await new_key(tokens_per_minute=1000))
    assert http.post("/v1/chat/completions", json=chat("local", "four" * 500, max_tokens=400)).is_success
    too_soon = http.post("/v1/jobs", json=chat("local", "four" * 900))
    assert code_of(too_soon) == (429, "rate_limit_exceeded") and "retry-after" in too_soon.headers
    never = http.post("/v1/jobs", json=chat("local", max_tokens=600, n=2))
    assert code_of(never) == (429, "rate_limit_exceeded") and "retry-after" not in never.headers


async def test_a_batch_is_paced_leaves_its_key_room_and_ends_when_that_is_revoked(fleet, provider, gpt, client_of):
    async with await Store.open(fleet.site) as store:
        key = await api_keys.create(store, KeySettings(name="paced", requests_per_minute=4))
        batch = start_batch(client_of(key), [batch_line(str(n), "local", "line") for n in range(50)])
        until(lambda: gpt.batches.retrieve(batch.id).request_counts.completed >= 2)
        assert fleet.http(key).post("/v1/chat/completions", json=chat("local")).is_success
        await api_keys.revoke(store, "paced")
    batch = ended_batch(gpt, batch)
    assert (batch.status, batch.request_counts.failed >= 44) == ("cancelled", True)
    assert len(outputs_in(gpt.files.content(batch.output_file_id).text)) == batch.request_counts.completed


def waiting_at_the_model(fleet):
    """Jobs that a router has seen and parked for want of a slot."""
    with fleet.redis() as redis:
        return sum(redis.zcard(lane) for lane in redis.scan_iter("mf:lane:*run.local*"))


def place_of(provider, prompt):
    return [request.prompt for request in provider.requests].index(prompt)


def test_priorities_order_a_backlog(fleet, http, provider):
    hold = provider.model("local", hold=threading.Event()).hold
    order = ["normal"] * 30 + ["low", "high"]
    jobs = [http.post("/v1/jobs", json=chat("local", name, fleet={"priority": name})).json()["id"] for name in order]
    until(lambda: waiting_at_the_model(fleet) >= len(order) - 2)
    hold.set()
    assert {http.get(f"/v1/jobs/{job}?wait=50").json()["state"] for job in jobs} == {"succeeded"}
    assert place_of(provider, "high") <= 3 < place_of(provider, "low")


@pytest.mark.parametrize(("priority", "latest"), [("low", 4), ("normal", 5), ("high", 25)])
async def test_one_keys_batch_does_not_starve_anothers_request(fleet, provider, new_key, client_of, priority, latest):
    hold = provider.model("local", hold=threading.Event()).hold
    bulk, single = client_of(await new_key()), fleet.http(await new_key())
    batch = start_batch(bulk, [batch_line(str(n), "local", "bulk", fleet={"priority": priority}) for n in range(100)])
    until(lambda: waiting_at_the_model(fleet) >= 98)
    single.post("/v1/jobs", json=chat("local", "single"))
    until(lambda: waiting_at_the_model(fleet) >= 99)
    hold.set()
    assert ended_batch(bulk, batch).request_counts.completed == 100
    assert place_of(provider, "single") <= latest
