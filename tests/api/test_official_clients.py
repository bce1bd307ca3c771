"""The endpoints that answer in place, driven by the official clients through a real fleet."""

import base64
import json
import math
import os
import threading

import anthropic
import openai
import pydantic
import pytest

from modelfleet.domain.money import Usage
from modelfleet.testing import Fault, Reply
from tests.support.fleet import until
from tests.support.requests import chat, user

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
TWO_CALLS = Reply("Let me look.", tool_calls=(("weather", '{"city":"Kraków"}'), ("weather", '{"city":"Lyon"}')))
CITIES = [{"city": "Kraków"}, {"city": "Lyon"}]
both_providers = pytest.mark.parametrize("route", ["cloud", "claude"])


class Place(pydantic.BaseModel):
    city: str


def test_a_completion_names_its_job_model_and_exact_cost(gpt, provider, http):
    provider.model("cloud", reply="Fine.", usage=Usage(1000, 30))
    raw = gpt.chat.completions.with_raw_response.create(**chat("cloud"), extra_body={"fleet": {"class": "greeting"}})
    answer = raw.parse()
    assert (answer.choices[0].message.content, answer.usage.total_tokens) == ("Fine.", 1030)
    assert (raw.headers["x-modelfleet-model"], raw.headers["x-modelfleet-cost"]) == ("cloud", "0.00106")
    assert http.get(f"/v1/jobs/{raw.headers['x-modelfleet-job']}").json()["cost"] == "0.00106"
    assert b"greeting" not in provider.received


@both_providers
@pytest.mark.parametrize("usage", [False, True])
def test_a_stream_has_a_usage_chunk_only_if_asked(gpt, provider, route, usage):
    provider.model(route, reply="Zażółć gęślą jaźń", usage=Usage(7, 3))
    chunks = list(gpt.chat.completions.create(**chat(route), stream=True, stream_options={"include_usage": usage}))
    if usage:
        last = chunks.pop()
        assert (last.choices, last.usage.total_tokens, last.fleet["model"]) == ([], 10, route)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Zażółć gęślą jaźń"
    assert chunks[-1].choices[0].finish_reason == "stop"


@both_providers
@pytest.mark.parametrize("streamed", [False, True])
def test_parallel_tool_calls_and_their_results(gpt, provider, route, streamed):
    provider.model(route, reply=TWO_CALLS)
    if streamed:
        with gpt.chat.completions.stream(**chat(route), tools=[TOOL]) as stream:
            choice = stream.get_final_completion().choices[0]
    else:
        choice = gpt.chat.completions.create(**chat(route), tools=[TOOL]).choices[0]
    calls = choice.message.tool_calls
    assert (choice.finish_reason, [json.loads(call.function.arguments) for call in calls]) == ("tool_calls", CITIES)

    results = [{"role": "tool", "tool_call_id": call.id, "content": f"sunny {n}"} for n, call in enumerate(calls)]
    gpt.chat.completions.create(model=route, messages=[*user("hello"), choice.message, *results], tools=[TOOL])
    assert all(text.encode() in provider.requests[-1].raw for text in ("sunny 0", "sunny 1", calls[1].id))


@both_providers
def test_output_to_a_json_schema(gpt, claude, provider, route):
    provider.model(route, reply='{"city": "Lyon"}')
    assert gpt.chat.completions.parse(**chat(route), response_format=Place).choices[0].message.parsed.city == "Lyon"
    assert claude.messages.parse(**chat(route), max_tokens=50, output_format=Place).parsed_output.city == "Lyon"
    assert [b'"required":["city"]' in request.raw for request in provider.requests] == [True, True]


def test_a_20_mb_image_audio_and_a_200_000_token_prompt_arrive_whole(gpt, provider):
    parts = [
        {"type": "text", "text": "word " * 200_000},
        {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
        {
            "type": "image_url",
            "image_url": {"url": f"data:image/png;base64,{base64.b64encode(os.urandom(20 * 2**20)).decode()}"},
        },
    ]
    gpt.chat.completions.create(**chat("cloud", parts))
    arrived_whole = provider.requests[0].body["messages"] == user(parts)
    assert arrived_whole


def test_a_field_is_forwarded_to_a_local_model_and_refused_by_name_for_the_cloud(gpt, provider):
    gpt.chat.completions.create(**chat("local"), extra_body={"min_p": 0.1})
    assert provider.calls("local")[0].body["min_p"] == 0.1
    with pytest.raises(openai.BadRequestError, match="`store`"):
        gpt.chat.completions.create(**chat("cloud"), store=True)
    assert not provider.calls("cloud")


def test_a_fallback_and_a_degraded_field_are_named(gpt, provider, http):
    provider.model("cloud", faults=["server_error", None, "server_error"])
    raw = gpt.chat.completions.with_raw_response.create(**chat("either"))
    assert (raw.headers["x-modelfleet-model"], raw.headers["x-modelfleet-fallback"]) == ("local", "true")
    assert raw.parse().fleet["fallback"] is True
    gpt.chat.completions.create(**chat("cloud"))
    assert ': fleet {"model":"local"' in http.post("/v1/chat/completions", json=chat("either", stream=True)).text

    raw = gpt.chat.completions.with_raw_response.create(**chat("claude"), temperature=0.2)
    assert (raw.headers["x-modelfleet-degraded"], raw.parse().fleet["degraded"]) == ("temperature", ["temperature"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_job_has_its_status_and_is_not_sent_again_by_the_client(gpt, provider, stream):
    gpt.chat.completions.create(**chat("cloud"))
    provider.model("cloud", faults=["server_error"])
    with pytest.raises(openai.InternalServerError) as raised:
        gpt.chat.completions.create(**chat("cloud"), stream=stream)
    assert (raised.value.status_code, raised.value.code, len(provider.requests)) == (502, "provider_error", 2)


def test_a_cut_stream_raises_in_both_clients(gpt, claude, provider):
    provider.model("cloud", reply="one two three four", inter_token=0.2, faults=[Fault("cut"), None, Fault("cut")])
    with pytest.raises(openai.APIError) as raised:
        list(gpt.chat.completions.create(**chat("cloud"), stream=True))
    assert raised.value.code == "stream_interrupted"
    gpt.chat.completions.create(**chat("cloud"))
    with pytest.raises(anthropic.APIStatusError, match="broke off"):
        list(claude.messages.create(**chat("cloud"), max_tokens=9, stream=True))


@pytest.mark.parametrize("stream", [False, True])
def test_a_job_that_needs_approval_is_refused_with_its_id_and_read_later(gpt, http, stream):
    with pytest.raises(openai.PermissionDeniedError) as raised:
        gpt.chat.completions.create(**chat("approved"), stream=stream)
    job = raised.value.body["job"]
    assert raised.value.code == "approval_required"
    http.post(f"/v1/approvals/{job}/approve").raise_for_status()
    assert http.get(f"/v1/jobs/{job}?wait=50").json()["state"] == "succeeded"


def test_text_arrives_before_the_model_ends_and_leaving_stops_the_call(gpt, provider, http):
    provider.model("cloud", reply="word " * 1000, inter_token=0.1)
    with gpt.chat.completions.create(**chat("cloud"), stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        assert provider.requests[0].ended is None
    until(lambda: provider.requests[0].abandoned)
    job = http.get(f"/v1/jobs/{stream.response.headers['x-modelfleet-job']}?wait=50").json()
    assert (job["state"], job["estimated"]) == ("cancelled", True)


def test_a_caller_with_an_idempotency_key_can_leave_and_come_back(gpt, provider):
    hold = provider.model("cloud", reply="Once.", hold=threading.Event()).hold
    request = chat("cloud", extra_headers={"Idempotency-Key": "order-7"})
    with pytest.raises(openai.APITimeoutError):
        gpt.with_options(timeout=0.5, max_retries=0).chat.completions.create(**request)
    until(lambda: provider.requests)
    hold.set()
    assert gpt.chat.completions.create(**request).choices[0].message.content == "Once."
    assert len(provider.requests) == 1


@pytest.mark.parametrize("route", ["cloud", "local"])
def test_embeddings_and_rerank(gpt, route):
    texts = ["red apple", "blue whale"]
    packed = gpt.embeddings.create(model=route, input=texts, dimensions=8)
    plain = gpt.embeddings.create(model=route, input=texts, dimensions=8, encoding_format="float")
    assert packed.data[1].embedding == pytest.approx(plain.data[1].embedding)
    assert (len(packed.data[0].embedding), math.hypot(*packed.data[0].embedding)) == (8, pytest.approx(1))
    ranked = gpt.post("/rerank", cast_to=object, body={"model": route, "query": "whale", "documents": texts})
    assert ranked["results"][0]["index"] == 1


def test_models_are_the_routes(gpt, claude):
    routes = ["cloud", "claude", "local", "either", "approved"]
    assert (
        sorted(model.id for model in gpt.models.list()) == sorted(m.id for m in claude.models.list()) == sorted(routes)
    )
    assert gpt.models.retrieve("local").id == "local"
    with pytest.raises(openai.NotFoundError, match="Did you mean 'local'"):
        gpt.chat.completions.create(**chat("lokal"))
    with pytest.raises(anthropic.NotFoundError, match="Did you mean 'local'"):
        claude.models.retrieve("lokal")


def message_from(claude, streamed, **request):
    if not streamed:
        return claude.messages.create(**request)
    with claude.messages.stream(**request) as stream:
        return stream.get_final_message()


@both_providers
@pytest.mark.parametrize("streamed", [False, True])
def test_messages_with_system_text_an_image_and_usage(claude, provider, route, streamed):
    provider.model(route, reply=Reply("A small cat", usage=Usage(70, 3, 20), finish="length"))
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}}
    request = chat(route, [image, {"type": "text", "text": "What?"}], system="Be brief.", stop_sequences=["END"])
    message = message_from(claude, streamed, **request, max_tokens=3)
    assert ([block.text for block in message.content], message.stop_reason) == (["A small cat"], "max_tokens")
    usage = message.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == (70, 3, 20)
    assert all(text in provider.requests[0].raw for text in (b"Be brief.", b"aW1hZ2U=", b'["END"]', b'tokens":3'))


@both_providers
@pytest.mark.parametrize("streamed", [False, True])
def test_messages_with_parallel_tool_calls_and_their_results(claude, provider, route, streamed):
    provider.model(route, reply=TWO_CALLS)
    asked = {"max_tokens": 50, "tools": [{"name": "weather", "input_schema": CITY}], "tool_choice": {"type": "any"}}
    message = message_from(claude, streamed, **chat(route), **asked)
    said, *uses = message.content
    assert (said.text, [use.input for use in uses], message.stop_reason) == ("Let me look.", CITIES, "tool_use")

    results = [{"type": "tool_result", "tool_use_id": use.id, "content": f"sunny {n}"} for n, use in enumerate(uses)]
    turns = [*user("hello"), {"role": "assistant", "content": message.content}, *user(results)]
    claude.messages.create(model=route, messages=turns, **asked)
    assert all(text.encode() in provider.requests[-1].raw for text in ("sunny 0", "sunny 1", uses[1].id))


def test_messages_keep_the_boundary_and_refuse_unknown_fields(claude, provider):
    claude.messages.create(
        **chat("either", "secret"), max_tokens=5, extra_body={"fleet": {"classification": "confidential"}}
    )
    with pytest.raises(anthropic.BadRequestError, match="`inference_geo`"):
        claude.messages.create(**chat("claude"), max_tokens=5, inference_geo="us")
    assert [request.model for request in provider.requests] == ["local"]
