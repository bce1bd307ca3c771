"""Anthropic's format at the front: unusual requests, and chunks that the test provider never sends."""

import json

import pytest

from modelfleet.adapters.anthropic_format import to_tool
from modelfleet.adapters.frames import frame
from modelfleet.api.anthropic import Anthropic, chat_request
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Result


def events_for(*deltas, **choice):
    dialect = Anthropic("job_1")
    sent = b"".join(dialect.events(frame({"model": "m"}, {"index": 0, "delta": delta})) for delta in deltas)
    response = {"model": "m", "choices": [{"message": {}, "finish_reason": "stop"} | choice]}
    sent += dialect.ending(Result("job_1", "succeeded", response=response))
    return [json.loads(line[6:]) for line in sent.splitlines() if line.startswith(b"data: ")]


def blocks_in(events):
    """Each block's type and deltas. Fails if blocks overlap."""
    blocks, is_open = [], False
    for event in events[1:-2]:
        assert is_open == (event["type"] != "content_block_start")
        if not is_open:
            blocks.append([event["content_block"]["type"]])
        assert event["index"] == len(blocks) - 1
        blocks[-1] += list(event.get("delta", {}).values())[1:]
        is_open = event["type"] != "content_block_stop"
    assert not is_open
    return blocks


def call(index, arguments):
    return {"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": "f", "arguments": arguments}}]}


def test_interleaved_tool_calls_come_one_after_the_other():
    events = events_for({"content": "Hm."}, call(0, '{"a"'), call(1, '{"b"'), call(0, ":1}"), call(1, ":2}"))
    assert blocks_in(events) == [["text", "Hm."], ["tool_use", '{"a"', ":1}"], ["tool_use", '{"b"', ":2}"]]


def test_thinking_is_sent_once_with_its_signature():
    signed = {"thinking_blocks": [{"type": "thinking", "thinking": "Let me see", "signature": "sig"}]}
    events = events_for({"reasoning_content": "Let me"}, {"reasoning_content": " see"}, signed, {"content": "Yes"})
    assert blocks_in(events) == [["thinking", "Let me", " see", "sig"], ["text", "Yes"]]


def test_an_empty_answer_is_a_whole_message_that_names_its_stop_sequence():
    start, delta, stop = events_for(stop_reason="END")
    assert (start["type"], stop["type"]) == ("message_start", "message_stop")
    assert delta["delta"] == {"stop_reason": "stop_sequence", "stop_sequence": "END"}


def test_a_tool_call_that_the_cap_cut_off_is_an_answer_that_says_so():
    message = {"tool_calls": call(0, '{"a":1}')["tool_calls"] + call(1, '{"b":"lo')["tool_calls"]}
    result = Result("job_1", "succeeded", response={"choices": [{"message": message, "finish_reason": "length"}]})
    whole = Anthropic("job_1").whole(result)
    assert ([block["input"] for block in whole["content"]], whole["stop_reason"]) == ([{"a": 1}, {}], "max_tokens")


def translated(*blocks, role="user", **fields):
    return chat_request({"max_tokens": 9, "messages": [{"role": role, "content": list(blocks) or "hi"}], **fields})


NOTES = {"type": "document", "source": {"type": "text", "data": "Text."}}


def test_a_tools_other_fields_and_a_documents_headings_reach_the_model():
    tool = {"name": "f", "input_schema": {"type": "object"}, "input_examples": [{}]}
    assert to_tool(translated(tools=[tool])["tools"][0]) == tool
    (message,) = translated(NOTES | {"title": "Notes", "context": "A draft."})["messages"]
    assert message["content"] == "Notes\n\nA draft.\n\nText."


def test_unsigned_thinking_goes_back_as_the_reasoning_that_it_was():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": ""}
    (message,) = translated(thought, {"type": "text", "text": "Yes"}, role="assistant")["messages"]
    assert message == {"role": "assistant", "reasoning_content": "Hm.", "content": "Yes"}


@pytest.mark.parametrize(
    ("blocks", "fields", "cause"),
    [
        ([NOTES | {"citations": {"enabled": True}}], {}, "`citations`"),
        ([], {"tool_choice": "auto"}, "got `str` - at `tool_choice`"),
        (["hi"], {}, r"at `messages\[0\].content\[0\]`"),
        ([], {"tools": [{"name": "f"}]}, "input_schema"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(blocks, fields, cause):
    with pytest.raises(FleetError, match=cause):
        translated(*blocks, **fields)
