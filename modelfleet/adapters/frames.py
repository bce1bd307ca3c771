"""OpenAI's chunk frames, the one form in which the fleet carries a stream."""

from msgspec import json

from modelfleet.domain.jobs import Json


def frame(head: Json, choice: Json) -> bytes:
    return b"data: %b\n\n" % json.encode({**head, "object": "chat.completion.chunk", "choices": [choice]})


def frames_of(response: Json) -> bytes:
    """A whole chat completion as a stream, without its usage and `[DONE]`."""
    head = {name: value for name, value in response.items() if name != "usage"}
    frames = []
    for index, choice in enumerate(response["choices"]):
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": place, **call} for place, call in enumerate(calls)]
        opening = {"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        closing: Json = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        frames += [frame(head, opening), frame(head, closing)]
    return b"".join(frames)


def payloads(frames: bytes) -> list[Json]:
    """The chunks in frames that an adapter gave."""
    return [json.decode(one[6:]) for one in frames.split(b"\n\n") if one]
