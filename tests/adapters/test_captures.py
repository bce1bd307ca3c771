"""Replies that real Ollama and llama-server gave, played back."""

import json
from pathlib import Path

import pytest

from modelfleet.domain.jobs import text_of
from modelfleet.domain.money import Usage
from modelfleet.domain.plans import AttemptError
from tests.support.adapters import Line, playing, reply, settings

PARIS = "The capital of France is Paris."
BEACON = f"{PARIS} It is a city that has been a beacon"


def read(name):
    return json.loads((Path(__file__).with_name("captures") / f"{name}.json").read_text())


def capture(name, size=10**6):
    given = read(name)
    body = given["body"].removesuffix("<<INCOMPLETE>>").encode()
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    complete = "<<INCOMPLETE>>" not in given["body"]
    return reply(*pieces, status=given["status"], content_type=given["content_type"], complete=complete)


def pages(*names):
    return {read(name)["path"]: capture(name) for name in names}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("adapter", "name", "text", "finish", "usage"),
    [
        ("openai", "llama_chat", PARIS, "stop", Usage(37, 8)),
        ("openai", "llama_json_schema", '{\n  "label": "positive"\n}\n', "stop", Usage(28, 16, 24)),
        ("openai", "llama_stream_usage", BEACON, "length", Usage(1, 16, 36)),
        ("openai", "llama_stream_no_usage", BEACON, "length", None),
        ("openai", "ollama_chat", f"{PARIS} It's a city that", "length", Usage(16, 12)),
        ("openai", "ollama_stream_usage", f"{PARIS} It's a city that", "length", Usage(16, 12)),
        ("anthropic", "llama_anthropic_messages", PARIS, "stop", Usage(1, 8, 36)),
        ("anthropic", "llama_anthropic_stream", PARIS, "stop", Usage(1, 8, 36)),
        ("ollama", "ollama_native_stream", "Once upon a time", "length", Usage(13, 4)),
        ("ollama", "ollama_native_chat", "Once upon a time, there lived a brave", "length", Usage(17, 48)),
    ],
)
async def test_an_answer(adapter, name, text, finish, usage, stream):
    async with playing(capture(name, 7)) as url, Line(settings(adapter, url)) as line:
        proposal = await line.call(stream=stream)
    assert text_of(proposal.response).startswith(text)
    assert (proposal.response["choices"][0]["finish_reason"], proposal.usage) == (finish, usage)
    assert line.text == (text_of(proposal.response) if stream else "")


@pytest.mark.parametrize(
    ("adapter", "name", "trigger", "billable", "reason"),
    [
        ("openai", "llama_context_overflow_stream", "overflow", False, "exceeds the available context"),
        ("openai", "llama_bad_json", "rejected", False, "parse error"),
        ("openai", "llama_missing_messages", "rejected", False, "'messages' is required"),
        ("openai", "llama_embeddings_disabled", "unavailable", False, "--embeddings"),
        ("openai", "llama_health_loading", "transient", False, "Loading model"),
        ("openai", "llama_not_found", "unavailable", False, "Not Found"),
        ("openai", "llama_killed_mid_stream", "transient", True, "broke off"),
        ("openai", "ollama_bad_json", "rejected", False, "unexpected EOF"),
        ("openai", "ollama_wrong_model", "unavailable", False, "'nope' not found"),
        ("ollama", "ollama_overflow_native_truncate_false", "overflow", False, "exceeds the context length"),
    ],
)
async def test_an_error(adapter, name, trigger, billable, reason):
    async with playing(capture(name)) as url, Line(settings(adapter, url)) as line:
        with pytest.raises(AttemptError, match=reason) as raised:
            await line.call()
    assert (raised.value.trigger, raised.value.billable) == (trigger, billable)


async def test_log_probabilities_give_a_confidence():
    async with playing(capture("llama_logprobs")) as url, Line(settings("openai", url)) as line:
        assert (await line.call()).confidence == pytest.approx(0.8218, abs=1e-4)


async def test_llama_server_gives_the_context_of_one_slot():
    played = pages("llama_models", "llama_props", "llama_metrics")
    async with playing(played) as url, Line(settings("openai", url)) as line:
        facts = await line.connection.inspect()
    assert (facts.fault, facts.context, facts.tools, facts.modalities) == (None, 1024, False, ("text",))
    assert (facts.runtime, facts.weights) == ("b1-3c585b3", "models/smol135M-q8.gguf")
    assert (facts.running, facts.waiting) == (1, 0)


async def test_a_server_that_is_loading_says_so():
    async with playing(capture("llama_health_loading")) as url, Line(settings("openai", url)) as line:
        assert (await line.connection.inspect()).fault == "runtime_loading"


async def test_ollama_gives_the_digest_and_the_context_as_loaded():
    played = pages("ollama_tags", "ollama_ps", "ollama_version", "ollama_status")
    async with playing(played) as url, Line(settings("ollama", url, model="smolg")) as line:
        facts = await line.connection.inspect()
    assert (facts.digest[:8], facts.quantisation, facts.runtime, facts.offline) == ("fbea53c8", "Q8_0", "0.24.0", True)
    assert (facts.context, facts.loaded, facts.size, facts.resident) == (256, True, 148923648, 423922176)
