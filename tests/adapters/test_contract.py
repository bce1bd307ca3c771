"""What every adapter owes the fleet, on the test provider and on real Ollama and llama-server."""

import asyncio
import json
import re
import subprocess
from contextlib import suppress

import httpx
import pytest

from modelfleet.demo.ollama import SMALL
from modelfleet.domain.jobs import text_of
from modelfleet.domain.plans import AttemptError
from modelfleet.testing import Provider
from modelfleet.workers.install import install
from modelfleet.workers.processes import die_with_parent, free_port
from tests.support.adapters import Line, settings
from tests.support.waiting import eventually, until

CONTEXT = 256
ENDLESS = [{"role": "user", "content": "Write a long story about a dragon."}]
PATIENT = {"first_token": 200, "idle": 200}
ONE_THREAD = {"fields": {"num_thread": 1}}  # more would spin while other tests hold the cores
REAL = ["ollama on Ollama", "openai on llama-server", "anthropic on llama-server", "openai on Ollama"]
SIMULATED = ["ollama on the provider", "openai on the provider", "anthropic on the provider", "python on a function"]


def _answer(prompt):
    return "once upon a time " * 50 if "story" in prompt else "The capital of France is Paris."


async def function(request):
    prompt = request["messages"][-1]["content"]
    if len(prompt.split()) > CONTEXT:
        raise AttemptError("overflow", "context_length_exceeded", "Too long.", billable=False)
    words = re.findall(r"\s*\S+", _answer(prompt))
    for word in words[: request["max_tokens"]]:
        await asyncio.sleep(0.01)
        yield word
    yield {
        "finish_reason": "length" if len(words) > request["max_tokens"] else "stop",
        "usage": {"prompt_tokens": len(prompt.split()), "completion_tokens": min(len(words), request["max_tokens"])},
    }


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        provider.model("m", reply=lambda request: _answer(request.prompt), inter_token=0.01, context=CONTEXT)
        yield provider


@pytest.fixture(scope="module")
def llama_server(ollama):
    """On the weights that Ollama has imported."""
    shown = httpx.post(f"{ollama.url}/api/show", json={"model": SMALL}, trust_env=False).json()
    weights, port = re.search(r"^FROM (.+)$", shown["modelfile"], re.MULTILINE)[1], free_port()
    options = f"--port {port} -c {CONTEXT} -np 1 -t 1 --offline --metrics --cache-ram 0 --chat-template chatml"
    command = [install("llama-server", "llama.cpp * cpu*"), "-m", weights, *options.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    url = f"http://127.0.0.1:{port}"

    def healthy():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).status_code == 200

    with subprocess.Popen(command, preexec_fn=die_with_parent(), **quiet) as server:
        try:
            until(healthy, timeout=120)
            yield url
        finally:
            server.kill()


@pytest.fixture(params=SIMULATED + REAL)
def model(request):
    adapter, _, server = request.param.partition(" on ")
    match server:
        case "Ollama":
            url = request.getfixturevalue("ollama").url
            return settings(adapter, url, model=SMALL, context=CONTEXT, concurrency=1, options=ONE_THREAD)
        case "llama-server":
            return settings(adapter, request.getfixturevalue("llama_server"), concurrency=1)
        case "the provider":
            return settings(adapter, request.getfixturevalue("provider").url, concurrency=1)
    return settings(adapter, "", model=f"{__name__}:function", concurrency=1)


@pytest.fixture
async def line(model):
    async with Line(model) as line:
        await line.connection.inspect()  # as a host does before it takes work
        yield line


async def test_an_answer_is_a_chat_completion_with_its_usage(line):
    proposal = await line.call(temperature=0, cap=8, timeouts=PATIENT)
    response, usage = proposal.response, proposal.usage
    assert "Paris" in text_of(response)
    assert response["object"] == "chat.completion"
    assert response["choices"][0]["message"]["role"] == "assistant"
    assert 0 < usage.output == response["usage"]["completion_tokens"] <= 8
    assert 0 < usage.input + usage.cached_input == response["usage"]["prompt_tokens"]
    assert proposal.first_token > 0
    assert line.adapter.version


async def test_a_stream_comes_in_pieces_that_add_up_to_the_answer_and_stops_at_the_cap(line):
    proposal = await line.call(messages=ENDLESS, temperature=0, cap=12, stream=True, timeouts=PATIENT)
    assert line.text == text_of(proposal.response) != ""
    assert len(line.choices) > 6
    assert line.choices[0]["delta"]["role"] == "assistant"
    assert [choice["finish_reason"] for choice in line.choices if choice["finish_reason"]] == ["length"]
    assert proposal.usage.output == 12


async def test_a_prompt_past_the_context_is_refused_and_never_truncated(line):
    with pytest.raises(AttemptError) as raised:
        await line.call(messages=[{"role": "user", "content": "word " * 4 * CONTEXT}], timeouts=PATIENT)
    error = raised.value
    assert (error.trigger, error.code, error.billable) == ("overflow", "context_length_exceeded", False)


async def test_a_cancelled_call_frees_the_only_slot(line):
    call = asyncio.create_task(line.call(messages=ENDLESS, temperature=0, cap=200, stream=True, timeouts=PATIENT))
    await eventually(lambda: line.frames, timeout=200)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert "Paris" in text_of((await line.call(temperature=0, cap=8, timeouts=PATIENT)).response)


async def test_it_reports_health_and_the_context_that_a_request_gets(line):
    facts = await line.connection.inspect()
    assert facts.fault is None
    assert facts.context == (None if line.model.adapter == "python" else CONTEXT)
    assert not facts.forwards


@pytest.mark.parametrize("model", REAL[:2], indirect=True)
async def test_a_schema_holds_and_log_probabilities_give_a_confidence(line):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    wanted = {
        "type": "json_schema",
        "json_schema": {"name": "city", "schema": schema | {"additionalProperties": False}},
    }
    proposal = await line.call(response_format=wanted, logprobs=True, temperature=0, timeouts=PATIENT)
    assert json.loads(text_of(proposal.response))["city"] in ("Paris", "Rome")
    assert 0 < proposal.confidence < 1


@pytest.mark.parametrize("model", REAL[1:3], indirect=True)
async def test_llama_server_stops_writing_for_a_cancelled_call(line):
    async def idle():
        return (await line.connection.inspect()).running == 0

    call = asyncio.create_task(line.call(messages=ENDLESS, ignore_eos=True, cap=220, stream=True, timeouts=PATIENT))
    await eventually(lambda: line.frames, timeout=200, every=0.01)
    call.cancel()
    await eventually(idle, every=0.2)
    (slot,) = httpx.get(f"{line.model.url}/slots", trust_env=False).json()
    assert slot["next_token"][0]["n_decoded"] < 220


async def test_ollama_describes_a_model_and_names_one_that_it_lacks(ollama):
    async with Line(settings("ollama", f"{ollama.url}/v1", model=SMALL.upper())) as line:
        facts = await line.connection.inspect()
    assert (len(facts.digest), facts.quantisation, facts.offline, facts.kinds) == (64, "Q8_0", True, ("chat",))
    async with Line(settings("ollama", ollama.url, model=SMALL, context=CONTEXT, options=ONE_THREAD)) as line:
        assert (await line.call(cap=1, timeouts=PATIENT)).usage.output == 1  # not yet inspected, so with `:local`
    async with Line(settings("ollama", ollama.url, model="absent")) as line:
        with pytest.raises(AttemptError, match="not found") as raised:
            await line.call()
        assert raised.value.trigger == "unavailable"
        assert (await line.connection.inspect()).fault == "model_missing"


async def test_ollama_is_not_called_in_anthropics_format(ollama):
    async with Line(settings("anthropic", ollama.url, model=SMALL)) as line:
        await line.connection.inspect()
        with pytest.raises(AttemptError, match='adapter = "ollama"'):
            await line.call()
