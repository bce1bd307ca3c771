"""Reads Anthropic's replies."""

from msgspec import json

from modelfleet.adapters import failures
from modelfleet.adapters.anthropic_format import FINISH_REASON, from_usage
from modelfleet.adapters.assembly import Assembly
from modelfleet.adapters.reader import Reader, data_of
from modelfleet.domain.jobs import Json, Kind


class AnthropicReader(Reader):
    def __init__(self, assembly: Assembly, request: bytes) -> None:
        super().__init__(assembly, request)
        self._counts: Json = {}
        self._blocks: dict[int, Json] = {}  # those that are open
        self._pieces: dict[int, list[str]] = {}  # their thinking or their arguments, so far
        self._calls: dict[int, int] = {}  # a tool call's place among the calls, by its block's index

    def event(self, event: bytes) -> None:
        if not (data := data_of(event)):
            return
        given = json.decode(data)
        match given["type"]:
            case "content_block_delta":
                self._delta(given["index"], given["delta"])
            case "content_block_start":
                self._open(given["index"], given["content_block"])
            case "content_block_stop":
                self._close(given["index"])
            case "message_start":
                self._start(given["message"])
            case "message_delta":
                self._end(given["delta"], given.get("usage"))
            case "message_stop":
                self.assembly.ended = True
            case "error":
                raise failures.from_reply(given["error"])

    def whole(self, kind: Kind, reply: Json) -> None:
        self._start(reply)
        for index, block in enumerate(reply["content"]):
            self._open(index, block)
            self._close(index)
        self._end(reply, reply.get("usage"))

    def _start(self, message: Json) -> None:
        self.assembly.head |= {name: message[name] for name in ("id", "model") if name in message}
        self._count(message.get("usage"))
        self._counts.pop("output_tokens", None)  # a placeholder, which must not pass for the final count

    def _count(self, usage: Json | None) -> None:
        # Counts are cumulative, so they overwrite.
        self._counts |= {name: count for name, count in (usage or {}).items() if count is not None}

    def _end(self, ending: Json, usage: Json | None) -> None:
        self._count(usage)
        self.assembly.usage = from_usage(self._counts)
        if reason := ending.get("stop_reason"):
            # `stop_reason` is vLLM's name for the sequence that matched.
            self.assembly.emit({}, FINISH_REASON.get(reason, "stop"), stop_reason=ending.get("stop_sequence"))

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index], self._pieces[index] = block, []
        match block["type"]:
            case "text":
                self._emit("content", block.get("text"))
                self._emit("annotations", block.get("citations"))
            case "thinking":
                self._delta(index, {"type": "thinking_delta", "thinking": block.get("thinking", "")})
            case "tool_use":
                self._calls[index] = len(self._calls)
                function = {"name": block["name"], "arguments": ""}
                self._emit_call(index, {"id": block["id"], "type": "function", "function": function})

    def _delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self._emit("content", delta["text"])
            case "input_json_delta" if index in self._calls and delta["partial_json"]:
                self._pieces[index].append(delta["partial_json"])
                self._emit_call(index, {"function": {"arguments": delta["partial_json"]}})
            case "thinking_delta":
                self._pieces[index].append(delta["thinking"])
                self._emit("reasoning_content", delta["thinking"])
            case "signature_delta":
                self._blocks[index]["signature"] = delta["signature"]
            case "citations_delta":
                self._emit("annotations", [delta["citation"]])

    def _close(self, index: int) -> None:
        block, pieces = self._blocks.pop(index), self._pieces.pop(index)
        match block["type"]:
            # Kept whole, with its signature, because the next turn of a tool call must send it back.
            case "thinking":
                self._emit("thinking_blocks", [block | {"thinking": "".join(pieces)}])
            case "redacted_thinking":
                self._emit("thinking_blocks", [block])
            case "tool_use" if not pieces:
                self._emit_call(index, {"function": {"arguments": json.encode(block.get("input", {})).decode()}})

    def _emit(self, name: str, value: object) -> None:
        if value:
            self.assembly.emit({name: value})

    def _emit_call(self, index: int, fields: Json) -> None:
        self._emit("tool_calls", [{"index": self._calls[index], **fields}])
