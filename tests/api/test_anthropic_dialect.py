"""Chunks that the test provider never sends, turned into Anthropic's events."""

import json

from modelfleet.adapters.frames import frame
from modelfleet.api.anthropic import Anthropic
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
