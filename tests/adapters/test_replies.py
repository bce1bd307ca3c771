"""Replies in shapes that the test provider never sends."""

import json

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from modelfleet.adapters.anthropic_reader import AnthropicReader
from modelfleet.adapters.assembly import Assembly
from modelfleet.adapters.frames import payloads
from modelfleet.domain.jobs import text_of
from modelfleet.domain.money import Usage
from modelfleet.domain.plans import AttemptError
from tests.support.adapters import Line, playing, reply, settings


def events(*documents):
    return b"".join(b"data: %b\n\n" % json.dumps(document, ensure_ascii=False).encode() for document in documents)


def chunk(finish=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def whole(**fields):
    completion = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]} | fields
    return reply(json.dumps(completion).encode(), content_type="application/json")


async def answer(data, adapter="openai", **model):
    async with playing(data) as url, Line(settings(adapter, url, **model)) as line:
        return await line.call(stream=True), line


HI, STOP, DONE = events(chunk(content="Hi")), events(chunk("stop")), b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    "data",
    [
        reply(HI, STOP, complete=False),
        reply(HI, DONE),
        reply(HI, STOP.rstrip()),
        reply((HI + STOP).replace(b"\n", b"\r\n")),
        reply((HI + STOP).replace(b"data: ", b"id: 1\nevent: message\ndata:")),
        reply(HI.replace(b'"delta"', b'\ndata: "delta"'), STOP),
        reply(events({"id": "", "choices": [], "prompt_filter_results": []}), HI, STOP, DONE),
        reply(HI, STOP, b'data: {"choices": [], "usa'),
        reply(HI, STOP, DONE, content_type="application/json"),
        reply(whole().split(b"\r\n")[-4], content_type="text/plain"),
        reply(b"\n", whole().split(b"\r\n")[-4], content_type="application/json"),
        whole(),
    ],
)
async def test_a_whole_answer_in_an_unusual_wrapping(data):
    proposal, line = await answer(data)
    assert text_of(proposal.response) == line.text == "Hi"
    assert [choice["finish_reason"] for choice in line.choices] == [None, "stop"]
    assert proposal.usage is None


@pytest.mark.parametrize(
    "data",
    [
        reply(),
        reply(DONE),
        reply(HI, b"data: {oops\n\n", STOP),
        reply(HI, b'data: "\xff"\n\n', STOP),
        reply(HI, events(chunk("error")), DONE),
        reply(HI, events({"error": "gone"}), DONE),
        reply(events(chunk(content=7)), STOP),
        reply(events(chunk(content="a"), chunk(index=1, content="b"), chunk("stop"))),
        reply(b"data: " + b"[" * 100_000 + b"\n\n"),
        whole(choices=[]),
        whole(choices=[{"message": "Hi"}]),
        whole(error={"message": "gone"}),
        b"not http\r\n\r\n",
    ],
    ids=lambda data: data[-40:],
)
async def test_a_broken_reply_is_a_billable_fault(data):
    with pytest.raises(AttemptError) as raised:
        await answer(data)
    assert (raised.value.trigger, raised.value.billable) == ("transient", True)


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        ({"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 30}, Usage(5, 25)),
        ({"prompt_tokens": 5, "completion_tokens": 0, "prompt_tokens_details": None}, Usage(5, 0)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 5}, None),
        ({"prompt_tokens": -5, "completion_tokens": 2}, None),
        ({"prompt_tokens": "5", "completion_tokens": 2}, None),
        ({"prompt_tokens": 5, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 9}}, None),
    ],
)
async def test_usage_that_makes_no_sense_is_unknown(counts, usage):
    assert (await answer(whole(usage=counts)))[0].usage == usage


async def test_choices_refusals_and_citations_are_kept_and_the_fleets_key_is_not():
    note = {"type": "url_citation", "url_citation": {"url": "https://example.com/a"}}
    extra = {"citations": ["https://example.com/b"], "fleet": {"fallback": False}}
    stream = events(
        chunk(index=1, refusal="I will"),
        chunk(content="Hi", annotations=[note]) | extra,
        chunk("stop", index=1, refusal=" not."),
        chunk("stop"),
    )
    proposal, line = await answer(reply(stream))
    first, second = (choice["message"] for choice in proposal.response["choices"])
    assert (first["content"], second["content"], second["refusal"]) == ("Hi", None, "I will not.")
    assert proposal.citations == (note, {"url": "https://example.com/b"})
    assert "fleet" not in proposal.response
    assert b"fleet" not in b"".join(line.frames)


@pytest.mark.parametrize(
    "marks",
    [
        [(0, "a"), (0, None), (1, "b"), (1, None)],
        [(0, "a"), (0, None), (0, "b"), (0, None)],
        [(None, "a"), (None, None), (None, "b"), (None, "b")],
        [(1, "a"), (1, ""), (2, "a"), (2, "")],
        [(0, "a"), (0, "x"), (1, "b"), (1, "y")],
    ],
    ids=["plain", "one index", "no index", "one id", "an id for each piece"],
)
async def test_parallel_calls_stay_apart_however_a_server_marks_them(marks):
    functions = [
        {"name": "f", "arguments": "[1"},
        {"arguments": "]"},
        {"name": "g", "arguments": "[2"},
        {"arguments": "]"},
    ]
    calls = [{"index": index, "id": id, "function": one} for (index, id), one in zip(marks, functions, strict=True)]
    proposal, line = await answer(reply(events(*(chunk(tool_calls=[call]) for call in calls), chunk("tool_calls"))))
    made = proposal.response["choices"][0]["message"]["tool_calls"]
    assert [call["function"] for call in made] == [{"name": "f", "arguments": "[1]"}, {"name": "g", "arguments": "[2]"}]
    deltas = [one["choices"][0]["delta"] for one in payloads(b"".join(line.frames))]
    assert [call["index"] for delta in deltas for call in delta.get("tool_calls", ())] == [0, 0, 1, 1]


async def test_one_finished_choice_of_two_is_not_an_answer():
    async with playing(reply(HI, STOP)) as url, Line(settings("openai", url)) as line:
        with pytest.raises(AttemptError, match="broke off"):
            await line.call(n=2)


async def test_an_error_never_quotes_the_key(monkeypatch):
    monkeypatch.setenv("SOME_PROVIDER_KEY", "sk-0123456789")
    for status, words in ((400, b"Bad header: sk-0123456789"), (401, b"Wrong key: sk-01****6789")):
        with pytest.raises(AttemptError) as raised:
            await answer(reply(words, status=status), api_key_env="SOME_PROVIDER_KEY")
        assert "6789" not in raised.value.message


@pytest.mark.parametrize(
    ("status", "error", "headers", "trigger"),
    [
        (400, {"message": "Your credit balance is too low"}, "", "unavailable"),
        (400, {"message": "You have reached your specified API usage limits."}, "", "unavailable"),
        (400, {"message": "This model's maximum context length is 4096 tokens."}, "", "overflow"),
        (429, {"message": "Slow down"}, "retry-after-ms: 20000\r\nRetry-After: 1\r\n", "unavailable"),
        (500, {"message": "Broken"}, "x-should-retry: false\r\n", "unavailable"),
        (500, {"message": "The moderation service is down"}, "", "transient"),
        (408, {"message": "Slow"}, "", "transient"),
        (422, [{"msg": "extra field"}], "", "rejected"),
    ],
)
async def test_errors_are_sorted_by_body_as_well_as_status(status, error, headers, trigger):
    with pytest.raises(AttemptError) as raised:
        await answer(reply(json.dumps({"error": error}).encode(), status=status, headers=headers))
    assert raised.value.trigger == trigger


async def test_a_callers_words_in_an_error_cannot_shut_the_model_out():
    error = {"message": "Invalid value: 'insufficient_quota, credit balance is too low'", "code": "invalid_value"}
    with pytest.raises(AttemptError) as raised:
        await answer(reply(json.dumps({"error": error}).encode(), status=400))
    assert raised.value.trigger == "rejected"


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


CITED = {"type": "char_location", "cited_text": "Łódź"}
ANTHROPIC = events(
    {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}},
    *block(
        0,
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Hm 🦆"},
        {"type": "signature_delta", "signature": "sig"},
    ),
    {"type": "of_a_later_version"},
    *block(
        1,
        {"type": "text", "text": ""},
        {"type": "text_delta", "text": "Łódź"},
        {"type": "citations_delta", "citation": CITED},
        {"type": "of_a_later_version"},
    ),
    *block(2, {"type": "tool_use", "id": "t", "name": "clock", "input": {}}),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"input_tokens": 10, "output_tokens": 7}},
)
MESSAGE = {
    "role": "assistant",
    "content": "Łódź",
    "reasoning_content": "Hm 🦆",
    "thinking_blocks": [{"type": "thinking", "thinking": "Hm 🦆", "signature": "sig"}],
    "annotations": [CITED],
    "tool_calls": [{"id": "t", "type": "function", "function": {"name": "clock", "arguments": "{}"}}],
}


async def test_anthropics_thinking_citations_and_cumulative_usage():
    proposal, _ = await answer(reply(ANTHROPIC), "anthropic")
    assert proposal.response["choices"][0]["message"] == MESSAGE
    assert (proposal.usage, proposal.citations) == (Usage(10, 7), (CITED,))


async def test_the_stop_sequence_that_matched_is_kept():
    message = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "stop_sequence", "stop_sequence": "END"}
    proposal, line = await answer(reply(json.dumps(message).encode(), content_type="application/json"), "anthropic")
    assert proposal.response["choices"][0]["stop_reason"] == line.choices[-1]["stop_reason"] == "END"


@examples(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, len(ANTHROPIC))))
def test_where_packets_end_changes_nothing(cuts):
    reader = AnthropicReader(Assembly("m", None), b"")
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        reader.feed(ANTHROPIC[start:end])
    assert reader.assembly.completion()["choices"][0]["message"] == MESSAGE
