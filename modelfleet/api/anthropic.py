"""Anthropic's Messages format at the front: its requests become chat jobs, and their answers its messages."""

from modelfleet.adapters import anthropic_format as pieces
from modelfleet.adapters.failures import MISSHAPEN
from modelfleet.adapters.frames import payloads
from modelfleet.adapters.parts import arguments_of
from modelfleet.adapters.shapes import MessagesShape, translating
from modelfleet.api.replies import encode, error_body
from modelfleet.client.results import answer_of
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, Result


@translating(MessagesShape)
def chat_request(request: Json) -> Json:
    """A field that has no counterpart is kept as it is, for the model's adapter to forward or refuse by name."""
    body = {name: value for name, value in request.items() if value is not None}
    if "max_tokens" not in body:
        raise FleetError("invalid_request", "`max_tokens` is missing")
    turns = _listed(body, "messages")
    if not turns or any(turn.get("role") not in ("user", "assistant", "system") for turn in turns):
        raise FleetError("invalid_request", "`messages` must be a list of turns, with the roles user and assistant")
    if system := body.pop("system", None):
        turns = [{"role": "system", "content": system}, *turns]
    body["messages"] = [message for turn in turns for message in pieces.from_blocks(turn["role"], turn.get("content"))]
    if "stop_sequences" in body:
        body["stop"] = body.pop("stop_sequences")
    if "tools" in body:
        body["tools"] = [pieces.from_tool(tool) for tool in _listed(body, "tools")]
    if "tool_choice" in body:
        body |= pieces.from_tool_choice(body["tool_choice"])
    if user := _take(body, "metadata", "user_id"):
        body["user"] = user
    if effort := _take(body, "output_config", "effort"):
        body["reasoning_effort"] = effort
    if shape := _take(body, "output_config", "format"):
        if not isinstance(shape, dict) or shape.get("type") != "json_schema" or "schema" not in shape:
            raise FleetError("invalid_request", "`output_config.format` needs the type json_schema, and a `schema`")
        schema = {"name": "output", "schema": shape["schema"], "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def _listed(body: Json, name: str) -> list[Json]:
    items = body.get(name)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise FleetError("invalid_request", f"`{name}` must be a list of objects")
    return items


def _take(body: Json, outer: str, inner: str) -> object:
    if not isinstance(holder := body.get(outer), dict):
        return None
    value = holder.pop(inner, None)
    if not holder:
        del body[outer]
    return value


class Anthropic:
    """Anthropic's stream has one block open at a time, while OpenAI's may interleave its tool calls.

    So text and the first call go out as they arrive, and whatever begins after that call is held until the end.
    """

    def __init__(self, job: str) -> None:
        self._id = f"msg_{job.removeprefix('job_')}"
        self._started = False
        self._blocks = 0
        self._open: str | int | None = None  # a kind of block, or a tool call's index
        self._held: dict[str | int, tuple[Json, list[Json]]] = {}

    def whole(self, result: Result) -> Json:
        answer = answer_of(result)
        try:
            message = _readable(answer["choices"][0])
            content = pieces.to_blocks(message)
        except (FleetError, *MISSHAPEN):
            reason = f"The model's tool call does not fit Anthropic's format. Read it at /v1/jobs/{result.id}"
            raise FleetError("provider_error", reason, job=result.id) from None
        if (thought := _thought(message)) and not message.get("thinking_blocks"):
            content.insert(0, {"type": "thinking", "thinking": thought, "signature": ""})
        return self._message(answer, content) | _stop(answer) | _accounts(answer)

    def events(self, frames: bytes) -> bytes:
        events: list[Json] = []
        for chunk in payloads(frames):
            if not self._started:
                self._started = True
                events.append({"type": "message_start", "message": self._message(chunk, [])})
            for choice in chunk.get("choices") or ():
                if not choice.get("index"):
                    self._translate(choice.get("delta") or {}, events)
        return _encoded(events)

    def ending(self, result: Result) -> bytes:
        answer = answer_of(result)
        events = [] if self._started else [{"type": "message_start", "message": self._message(answer, [])}]
        for key, (block, deltas) in self._held.items():
            self._begin(key, block, events)
            events += map(self._delta, deltas)
        self._close(events)
        events += [{"type": "message_delta", "delta": _stop(answer)} | _accounts(answer), {"type": "message_stop"}]
        return _encoded(events)

    def error(self, error: FleetError) -> bytes:
        return _encoded([error_body(error)])

    def _message(self, response: Json, content: list[Json]) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": response.get("model"),
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": pieces.to_usage(None),
        }

    def _translate(self, delta: Json, events: list[Json]) -> None:
        thinking = {"type": "thinking", "thinking": "", "signature": ""}
        if thought := _thought(delta):
            self._add("thinking", thinking, {"type": "thinking_delta", "thinking": thought}, events)
        for block in delta.get("thinking_blocks") or ():
            if block["type"] != "thinking":
                self._begin("redacted", block, events)
                continue
            if self._open != "thinking":
                self._add("thinking", thinking, {"type": "thinking_delta", "thinking": block["thinking"]}, events)
            self._add("thinking", thinking, {"type": "signature_delta", "signature": block["signature"]}, events)
            if self._open == "thinking":
                self._close(events)
        if text := delta.get("content") or delta.get("refusal"):
            self._add("text", {"type": "text", "text": ""}, {"type": "text_delta", "text": text}, events)
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            use = {"type": "tool_use", "id": call.get("id"), "name": function.get("name"), "input": {}}
            part = {"type": "input_json_delta", "partial_json": function.get("arguments") or ""}
            self._add(call.get("index") or 0, use, part, events)

    def _add(self, key: str | int, block: Json, delta: Json, events: list[Json]) -> None:
        if key != self._open and isinstance(self._open, int):
            self._held.setdefault(key, (block, []))[1].append(delta)
            return
        if key != self._open:
            self._begin(key, block, events)
        events.append(self._delta(delta))

    def _begin(self, key: str | int, block: Json, events: list[Json]) -> None:
        self._close(events)
        events.append({"type": "content_block_start", "index": self._blocks, "content_block": block})
        self._open = key

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._blocks, "delta": delta}

    def _close(self, events: list[Json]) -> None:
        if self._open is not None:
            events.append({"type": "content_block_stop", "index": self._blocks})
            self._open, self._blocks = None, self._blocks + 1


def _readable(choice: Json) -> Json:
    """A call that the cap cut off has no input, as in Anthropic's own replies. The stop reason says why."""
    message: Json = choice["message"]
    if choice.get("finish_reason") != "length" or not message.get("tool_calls"):
        return message
    *whole, last = message["tool_calls"]
    try:
        arguments_of(last)
    except FleetError:
        last = last | {"function": last["function"] | {"arguments": "{}"}}
    return message | {"tool_calls": [*whole, last]}


def _thought(message: Json) -> str | None:
    return message.get("reasoning_content") or message.get("reasoning")


def _stop(answer: Json) -> Json:
    choice = answer["choices"][0]
    reason = pieces.STOP_REASON.get(choice.get("finish_reason"), "end_turn")
    if reason == "end_turn" and choice["message"].get("tool_calls"):
        reason = "tool_use"  # OpenAI says `stop` where the request named the tool
    if reason == "end_turn" and isinstance(matched := choice.get("stop_reason"), str):
        return {"stop_reason": "stop_sequence", "stop_sequence": matched}
    return {"stop_reason": reason, "stop_sequence": None}


def _accounts(answer: Json) -> Json:
    return {"usage": pieces.to_usage(answer.get("usage"))} | ({"fleet": answer["fleet"]} if "fleet" in answer else {})


def _encoded(events: list[Json]) -> bytes:
    return b"".join([b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event)) for event in events])
