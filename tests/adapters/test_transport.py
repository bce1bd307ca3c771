"""Faults, time-outs and pooling, for each adapter that speaks HTTP."""

import asyncio
import threading
import time
from email.utils import formatdate

import pytest

from modelfleet.domain.jobs import text_of
from modelfleet.domain.money import Usage
from modelfleet.domain.plans import AttemptError
from modelfleet.testing import Fault, Provider, Reply
from modelfleet.workers.processes import free_port
from tests.support.adapters import Line, settings
from tests.support.waiting import eventually

TEXT = "Zażółć gęślą jaźń 🦆 done."


@pytest.fixture(params=["openai", "anthropic", "ollama"])
def adapter(request):
    return request.param


@pytest.fixture
def provider():
    with Provider(reply=TEXT) as provider:
        yield provider


@pytest.fixture
async def line(adapter, provider):
    async with Line(settings(adapter, provider.url, concurrency=8)) as line:
        yield line


async def failure(line, **options):
    with pytest.raises(AttemptError) as raised:
        await line.call(**options)
    return raised.value


@pytest.mark.parametrize(
    ("fault", "trigger", "code", "billable"),
    [
        ("rate_limit", "rate_limited", "rate_limit_exceeded", False),
        (Fault("rate_limit", retry_after=120), "unavailable", "rate_limit_exceeded", False),
        ("unauthorized", "unavailable", "provider_key_refused", False),
        ("server_error", "transient", "provider_error", False),
        ("overloaded", "transient", "provider_error", False),
        ("overflow", "overflow", "context_length_exceeded", False),
        ("policy", "rejected", "content_policy_violation", False),
        ("bad_request", "rejected", "invalid_request", False),
        ("redirect", "unavailable", "provider_error", False),
        ("reset", "transient", "provider_error", True),
        ("garbage", "transient", "malformed_reply", True),
        (Fault("cut", after=0), "transient", "provider_error", True),
        (Fault("stream_error", after=0), "transient", "provider_error", True),
    ],
)
async def test_a_fault_has_its_trigger_and_is_sent_once_and_shows_nothing(
    line, provider, fault, trigger, code, billable
):
    provider.default.fault = fault
    error = await failure(line, stream=True)
    assert (error.trigger, error.code, error.billable) == (trigger, code, billable)
    assert provider.received.count(b"POST ") == 1
    assert line.frames == []


@pytest.mark.parametrize("adapter", ["openai", "anthropic"])
async def test_spent_quota_is_not_a_rate_limit(line, provider):
    provider.default.fault = "quota"
    error = await failure(line)
    assert (error.trigger, error.code) == ("unavailable", "provider_quota_spent")


@pytest.mark.parametrize("fault", ["cut", "short", "stream_error"])
async def test_a_broken_stream_fails_and_never_shows_a_finish(line, provider, fault):
    provider.default.fault = fault
    error = await failure(line, stream=True)
    assert (error.trigger, error.billable) == ("transient", True)
    assert TEXT.startswith(line.text)
    assert not any(choice["finish_reason"] for choice in line.choices)


@pytest.mark.parametrize("fault", [None, "no_done", "comments", "split", "no_usage"])
async def test_an_odd_but_whole_stream_succeeds(line, provider, fault):
    provider.default.fault = fault
    proposal = await line.call(stream=True)
    assert line.text == text_of(proposal.response) == TEXT
    assert proposal.usage == (None if fault == "no_usage" else Usage(6, 5))


@pytest.mark.parametrize(
    ("behaviour", "limit"),
    [
        ({"fault": "silence"}, "first_token"),
        ({"fault": "late"}, "first_token"),
        ({"fault": "stall"}, "idle"),
        ({"reply": "word " * 10_000, "inter_token": 0.02}, "total"),
    ],
)
async def test_each_time_out_is_named_and_hangs_up(line, provider, behaviour, limit):
    provider.model("m", **behaviour)
    error = await failure(line, cap=10_000, timeouts={limit: 0.2})
    assert (error.trigger, error.billable) == ("timeout", True)
    assert limit in error.message
    await eventually(lambda: provider.active == 0)


@pytest.mark.parametrize("adapter", ["openai"])
async def test_an_unstreamed_answer_may_outlast_the_first_token_time_out(line, provider):
    provider.model("m", reply="word " * 12, inter_token=0.1)
    assert text_of((await line.call(timeouts={"first_token": 1})).response) == "word " * 12


@pytest.mark.parametrize("adapter", ["openai"])
@pytest.mark.parametrize(
    ("header", "wait"), [("2", 2), ("0.5", 0.5), ("-1", 0), ("1e9", 3600), ("nan", None), ("x", None)]
)
async def test_retry_after_as_seconds(line, provider, header, wait):
    provider.default.fault = Fault("rate_limit", retry_after=header)
    assert (await failure(line)).retry_after == wait


@pytest.mark.parametrize("adapter", ["openai"])
async def test_retry_after_as_a_date(line, provider):
    provider.default.fault = Fault("rate_limit", retry_after=formatdate(time.time() + 600, usegmt=True))
    assert 500 < (await failure(line)).retry_after <= 600


async def test_24_streams_8_at_a_time_open_8_connections(line, provider):
    provider.default.hold = hold = threading.Event()
    calls = asyncio.gather(*(line.call(stream=True) for _ in range(24)))
    await eventually(lambda: provider.active == 8)
    hold.set()
    assert {text_of(proposal.response) for proposal in await calls} == {TEXT}
    assert (provider.connections, provider.peak) == (8, 8)


@pytest.mark.parametrize("fault", ["silence", "stall"])
async def test_cancelling_hangs_up(line, provider, fault):
    provider.default.fault = fault
    call = asyncio.create_task(line.call())
    await eventually(lambda: provider.active)
    call.cancel()
    await eventually(lambda: provider.requests[0].abandoned)


async def test_parallel_tool_calls(line, provider):
    calls = (("weather", '{"city":"Łódź"}'), ("clock", "{}"))
    provider.default.reply = Reply(tool_calls=calls)
    (choice,) = (await line.call(stream=True)).response["choices"]
    made = choice["message"]["tool_calls"]
    assert tuple((call["function"]["name"], call["function"]["arguments"]) for call in made) == calls
    assert len({call["id"] for call in made}) == 2
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    assert {call["index"] for one in line.choices for call in one["delta"].get("tool_calls", ())} == {0, 1}


@pytest.mark.parametrize("adapter", ["openai", "anthropic"])
async def test_cached_tokens_are_counted_once(line, provider):
    provider.default.usage = Usage(600, 100, 400, 50)
    proposal = await line.call()
    assert (proposal.usage, proposal.response["usage"]["prompt_tokens"]) == (Usage(600, 100, 400, 50), 1050)


@pytest.mark.parametrize("adapter", ["openai", "ollama"])
@pytest.mark.parametrize(("encoding", "shape"), [("float", list), ("base64", str)])
async def test_embeddings(line, encoding, shape):
    proposal = await line.call("embedding", input=["one two", "three"], encoding_format=encoding)
    assert [(row["index"], type(row["embedding"])) for row in proposal.response["data"]] == [(0, shape), (1, shape)]
    assert proposal.usage == Usage(3)


@pytest.mark.parametrize("adapter", ["openai"])
async def test_rerank(line):
    proposal = await line.call("rerank", query="red fox", documents=["blue", "red fox"], top_n=1)
    assert (proposal.response["results"], proposal.usage) == ([{"index": 1, "relevance_score": 1}], Usage(5))


async def test_a_server_that_is_down_bills_nothing(adapter):
    async with Line(settings(adapter, f"http://127.0.0.1:{free_port()}")) as line:
        error = await failure(line)
        assert (error.code, error.billable) == ("provider_unreachable", False)
        assert (await line.connection.inspect()).fault == "runtime_unreachable"


@pytest.mark.parametrize("runtime", ["local", "cloud"])
async def test_no_proxy_sees_a_call_to_this_machine(adapter, provider, monkeypatch, runtime):
    with Provider() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        async with Line(settings(adapter, provider.url, runtime=runtime)) as line:
            await line.call()
    assert (proxy.connections, len(provider.requests)) == (0, 1)


@pytest.mark.parametrize("adapter", ["openai"])
async def test_a_cloud_model_elsewhere_is_reached_through_the_proxy(adapter, provider, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    async with Line(settings(adapter, "http://models.invalid", runtime="cloud")) as line:
        await failure(line)
    assert provider.received.startswith(b"POST http://models.invalid/v1/chat/completions ")


async def test_the_key_comes_from_its_variable_and_its_absence_sends_nothing(adapter, provider, monkeypatch):
    model = settings(adapter, provider.url, runtime="cloud", api_key_env="SOME_PROVIDER_KEY")
    async with Line(model) as line:
        assert "SOME_PROVIDER_KEY" in (await failure(line)).message
    assert provider.connections == 0
    monkeypatch.setenv("SOME_PROVIDER_KEY", "sk-secret\n")
    async with Line(model) as line:
        await line.call()
    headers = provider.requests[0].headers
    assert (headers.get("x-api-key") or headers["authorization"].removeprefix("Bearer ")) == "sk-secret"


async def test_a_model_that_ollama_forwards_is_noticed_in_any_format(line, provider):
    provider.model("m", remote_host="https://example.com")
    assert (await line.connection.inspect()).forwards


@pytest.mark.parametrize("adapter", ["ollama"])
async def test_ollama_is_held_to_local_weights_until_it_shows_that_its_cloud_is_off(line, provider):
    provider.model("m", remote_host="https://example.com")
    await line.call()
    assert (await line.connection.inspect()).forwards
    await line.call()
    assert [request.body["model"] for request in provider.requests] == ["m:local", "m"]
