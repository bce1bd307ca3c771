"""Each way in which a provider fails, through the real fleet, streamed and unstreamed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import pairwise

import pytest

from modelfleet.testing import Fault, Provider
from tests.support.chat import chat, request
from tests.support.fleet import Fleet, until

OWN = "Zażółć gęślą jaźń 🦆 from the primary."
SPARE = "From the spare."
# A model's health outlasts a test, so each test takes a model of its own.
NAMES = {
    "openai": [f"o{n}" for n in range(50)],
    "anthropic": ["a0", "a1", "a2", "a3"],
    "ollama": ["l0", "l1", "l2", "l3"],
}


def model(provider, name, adapter="openai", context=1000):
    where = 'runtime = "local"' if adapter == "ollama" else 'runtime = "cloud"\nprice = { request = "0.01" }'
    return f"""
[models.{name}]
adapter = "{adapter}"
url = "{provider.url}"
model = "{name}"
context = {context}
max_output = 50
{where}
"""


def routes(name):
    common = f'primary = "{name}"\nboundary = "cloud"\ncloud_fallback = "allow"'
    return f"""
[routes.{name}]
{common}
fallbacks = ["spare"]
[routes.{name}-hasty]
{common}
fallbacks = ["spare"]
timeouts = {{ first_token = 1.5, idle = 0.5 }}
[routes.{name}-alone]
{common}
"""


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        provider.model("spare", reply=SPARE)
        yield provider


@pytest.fixture(scope="module")
def fleet(provider):
    toml = model(provider, "spare", context=100_000)
    for adapter, names in NAMES.items():
        for name in names:
            provider.model(name, reply=OWN)
            toml += model(provider, name, adapter) + routes(name)
    toml += model(provider, "first")
    toml += '[routes.mixed]\nprimary = "first"\nfallbacks = ["a0", "spare"]\nretries = 0\nboundary = "cloud"\n'
    with Fleet(toml) as fleet:
        fleet.start_worker("cloud", host="second")
        until(lambda: '"model": "first", "host": "second"' in fleet.logs())
        fleet.unused = {adapter: iter(names) for adapter, names in NAMES.items()}
        yield fleet


@pytest.fixture(scope="module")
def http(fleet):
    return fleet.http()


@pytest.fixture(params=[False, True], ids=["unstreamed", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def adapter():
    return "openai"


@pytest.fixture
def primary(fleet, provider, http, adapter, stream):
    """A fresh model: its script, its calls, and `ask` for its routes."""
    name = next(fleet.unused[adapter])
    provider.clear()
    script = provider.models[name]
    script.name = name
    script.calls = lambda: provider.calls(name)
    script.ask = lambda route="", **fields: chat(http, name + route, stream, **fields)
    return script


def assert_served(seen, by):
    assert (seen.status, seen.finished, seen.error) == (200, True, None)
    assert seen.text == (SPARE if by == "spare" else OWN)
    assert seen.job["model"] == seen.service["model"] == by
    assert bool(seen.service.get("fallback")) == (by == "spare")


def test_a_short_retry_after_is_waited_out_by_the_whole_fleet(primary, http):
    primary.faults = [Fault("rate_limit", retry_after=2)]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(primary.ask)
        until(lambda: f'model="{primary.name}",outcome="rate_limited"' in http.get("/metrics").text)
        for later in [first, *(pool.submit(primary.ask) for _ in range(4))]:
            assert_served(later.result(), primary.name)
    refused, *others = primary.calls()
    assert len(others) == 5
    assert min(call.started for call in others) >= refused.started + 2


def test_a_long_retry_after_falls_back_and_the_model_is_left_alone(primary):
    primary.faults = [Fault("rate_limit", retry_after=600)]
    for _ in range(3):
        seen = primary.ask()
        assert_served(seen, "spare")
        assert seen.job["cost"] == "0.01"
    assert len(primary.calls()) == 1


@pytest.mark.parametrize(
    ("fault", "code"), [("quota", "provider_quota_spent"), ("unauthorized", "provider_key_refused")]
)
def test_spent_quota_or_a_refused_key_falls_back_at_once_and_tells_the_operator(primary, fleet, fault, code):
    primary.fault = fault
    assert_served(primary.ask(), "spare")
    assert len(primary.calls()) == 1
    until(lambda: any(code in line and f'"{primary.name}"' in line for line in fleet.logs().splitlines()), 10)


@pytest.mark.parametrize(("fault", "cost"), [("server_error", "0.01"), ("overloaded", "0.01"), ("reset", "0.04")])
def test_a_passing_fault_is_retried_with_back_off_and_then_falls_back(primary, fault, cost):
    primary.fault = fault
    seen = primary.ask()
    assert_served(seen, "spare")
    gaps = [later.started - earlier.started for earlier, later in pairwise(primary.calls())]
    assert len(gaps) == 2
    assert min(gaps) > 0.05
    assert seen.job["cost"] == cost  # a call that left and brought no status back may have been billed


@pytest.mark.parametrize("adapter", list(NAMES))
def test_a_retry_that_succeeds_is_the_primarys_answer(primary):
    primary.faults = [Fault("stream_error", after=0)]
    assert_served(primary.ask(), primary.name)
    assert len(primary.calls()) == 2


@pytest.mark.parametrize("fault", ["silence", "late"])
def test_silence_falls_back_at_the_time_out_with_no_second_try(primary, fault):
    primary.fault = fault
    seen = primary.ask("-hasty")
    assert_served(seen, "spare")
    (call,) = primary.calls()
    until(lambda: call.abandoned)
    assert seen.job["cost"] == "0.02"


def test_a_stream_cut_before_any_text_falls_back(primary):
    primary.fault = Fault("cut", after=0)
    assert_served(primary.ask(), "spare")


@pytest.mark.parametrize(
    ("adapter", "fault"),
    [("openai", "cut"), ("openai", "stall"), ("anthropic", "stream_error"), ("ollama", "short")],
)
def test_a_broken_stream_falls_back_unseen_or_ends_in_an_error(primary, provider, stream, fault):
    shown = threading.Event()
    primary.fault = Fault(fault, hold=shown if stream else None)
    seen = primary.ask("-hasty" if fault == "stall" else "", on_text=shown.set)
    if not stream:
        assert_served(seen, "spare")
    else:
        assert (seen.text, seen.finished) == ("Zażółć gęślą", False)
        assert seen.error["code"] == seen.job["error"]["code"] == "stream_interrupted"
        assert len(provider.requests) == 1


@pytest.mark.parametrize("fault", ["no_done", "comments", "split"])
def test_an_odd_but_whole_stream_succeeds(primary, fault):
    primary.fault = fault
    assert_served(primary.ask(), primary.name)
    assert len(primary.calls()) == 1


def test_an_overflow_goes_whole_to_a_larger_model_or_fails_by_name(primary, provider):
    primary.fault, prompt = "overflow", "word " * 100
    assert_served(primary.ask(prompt=prompt), "spare")
    assert [call.prompt for call in provider.requests] == [prompt, prompt]
    seen = primary.ask("-alone")
    assert (seen.status, seen.error["code"], len(primary.calls())) == (400, "context_length_exceeded", 2)


@pytest.mark.parametrize(
    ("fault", "code", "reason"),
    [("policy", "content_policy_violation", "content policy"), ("bad_request", "invalid_request", "out of range")],
)
def test_a_refusal_returns_the_providers_reason_and_goes_nowhere_else(primary, provider, fault, code, reason):
    primary.fault = fault
    seen = primary.ask()
    assert (seen.status, seen.error["code"], Decimal(seen.job["cost"])) == (400, code, 0)
    assert reason in seen.error["message"]
    assert len(provider.requests) == 1


def test_a_breaker_opens_for_all_workers_probes_and_closes(primary):
    primary.fault = "server_error"
    with ThreadPoolExecutor() as pool:

        def burst():
            return [seen.job["model"] for seen in pool.map(lambda _: primary.ask(), range(5))]

        assert burst() == ["spare"] * 5
        tried, opened = len(primary.calls()), time.monotonic()
        assert burst() == ["spare"] * 5
        assert len(primary.calls()) - tried <= 1 + (time.monotonic() - opened) // 2  # probes alone
        primary.fault = None
        until(lambda: primary.ask().job["model"] == primary.name, every=0.3)
        until(lambda: burst() == [primary.name] * 5, every=0.3)


def test_one_deadline_covers_every_try(primary):
    primary.fault = "silence"
    seen = primary.ask(fleet={"deadline": 1})
    assert (seen.status, seen.error["code"]) == (504, "deadline_exceeded")
    until(lambda: all(call.abandoned for call in primary.calls()))


@pytest.mark.parametrize("stream", [False])
def test_a_queued_job_outwaits_a_long_retry_after(primary, http):
    primary.faults = [Fault("rate_limit", retry_after=600)]
    job = http.post("/v1/jobs", json=request(f"{primary.name}-alone")).json()["id"]
    until(primary.calls)
    assert http.get(f"/v1/jobs/{job}?wait=1").json()["state"] in ("queued", "running")
    assert len(primary.calls()) == 1


def test_a_caller_with_no_fallback_is_told_how_long_to_wait(primary, http, stream):
    primary.faults = [Fault("rate_limit", retry_after=600)]
    reply = http.post("/v1/chat/completions", json=request(f"{primary.name}-alone", stream=stream))
    assert (reply.status_code, reply.json()["error"]["code"]) == (429, "rate_limit_exceeded")
    assert 500 < int(reply.headers["retry-after"]) <= 600


def test_a_fallback_that_cannot_take_a_field_is_passed_over(provider, http):
    provider.model("first", fault="server_error")
    assert_served(chat(http, "mixed", False, n=2), "spare")


@pytest.mark.parametrize("stream", [False])
def test_a_kind_that_the_server_lacks_does_not_shut_the_model_out(primary, http):
    primary.faults = ["redirect"]
    assert http.post("/v1/embeddings", json={"model": f"{primary.name}-alone", "input": "x"}).status_code >= 400
    assert_served(primary.ask(), primary.name)
