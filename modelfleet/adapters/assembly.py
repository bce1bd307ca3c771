"""Builds a chat completion from its deltas, and relays them as frames on the way."""

import os
import time
from typing import Any

from modelfleet.adapters import failures
from modelfleet.adapters.base import OnFrames
from modelfleet.adapters.frames import frame, frames_of
from modelfleet.adapters.proposals import proposal_of
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import Proposal

# Servers repeat these in every delta, where other text comes in pieces.
_WHOLE = frozenset({"role", "id", "type", "name", "format"})


class _Text(list[str]):
    """Pieces, joined once at the end, so that a long answer takes linear time."""


class _Choice:
    __slots__ = ("calls", "content", "ending", "fields", "logprobs", "places")

    def __init__(self) -> None:
        self.content: list[str] = []
        self.fields: Json = {}
        self.calls: list[Json] = []
        self.places: dict[Any, int] = {}  # in `calls`: by the server's index, and by that with an id
        self.logprobs: Json = {}
        self.ending: Json = {}  # the choice that held the finish reason, with whatever else the server put there

    def add_call(self, call: Json) -> bool:
        """Some servers give calls no index, or all the same one. Returns whether this one's was put right."""
        index, call_id = call.pop("index", None), call.get("id")
        place = self.places.get((index, call_id), self.places.get(index))
        # Others give each piece of one call a new id, but only the first a name.
        opens = call_id and (index is None or (call.get("function") or {}).get("name"))
        if place is None or (opens and call_id != self.calls[place].get("id", call_id)):
            place = len(self.calls)
            self.calls.append({})
        self.places[index] = place
        if call_id:
            self.places[index, call_id] = place
        _merge(self.calls[place], call)
        call["index"] = place
        return bool(place != index)

    def built(self, index: int) -> Json:
        message = {"role": "assistant", **_joined(self.fields), "content": "".join(self.content)}
        if self.calls:
            message["tool_calls"] = [_joined(call) for call in self.calls]
        if not self.content and message.keys() & {"tool_calls", "function_call", "refusal"}:
            message["content"] = None
        ending = {name: value for name, value in self.ending.items() if name != "delta"}
        return {"index": index, "message": message, **ending, "logprobs": self.logprobs or None}


class Assembly:
    def __init__(self, model: str, on_frames: OnFrames | None, choices: int = 1) -> None:
        self.head: Json = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": model}
        self.usage: Json | None = None
        self.outputs = 0  # deltas that held something, unlike a bare role or a keep-alive
        self.ended = False  # the stream's end marker has come
        self._on_frames = on_frames
        self._expected = choices
        self._frames: list[bytes] = []
        self._choices: dict[int, _Choice] = {}

    @property
    def whole(self) -> bool:
        """Whether every choice has its finish reason, or there is output and the end marker has come."""
        if self.ended:
            return self.outputs > 0
        return len(self._choices) >= self._expected and all(choice.ending for choice in self._choices.values())

    def add(self, given: Json) -> bool:
        """Take one element of a chunk's `choices`. Returns whether it had to be corrected, in place."""
        corrected = False
        index = given.get("index", 0)
        choice = self._choices.get(index) or self._choices.setdefault(index, _Choice())
        for name, value in (given.get("delta") or {}).items():
            if not value or name == "role":
                continue
            self.outputs += 1
            if name == "content":
                choice.content.append(value)
            elif name == "tool_calls":
                for call in value:
                    corrected |= choice.add_call(call)
            else:
                _merge(choice.fields, {name: value})
        if logprobs := given.get("logprobs"):
            _merge(choice.logprobs, logprobs)
        if finish := given.get("finish_reason"):
            if finish in ("error", "abort"):
                raise failures.cut()
            choice.ending = given
            self.outputs += 1
        return corrected

    def relay(self, chunk: bytes) -> None:
        """Queue a chunk as the provider wrote it."""
        if self._on_frames:
            self._frames += (b"data: ", chunk, b"\n\n")

    def emit(self, delta: Json, finish: str | None = None, index: int = 0, **more: Any) -> None:
        """Take and queue a delta that was translated from another format."""
        if index not in self._choices:
            delta = {"role": "assistant", **delta}
        choice = {"index": index, "delta": delta, "finish_reason": finish, **more}
        if self._on_frames:
            self._frames.append(frame(self.head, choice))
        self.add(choice)

    def flush(self) -> None:
        """Pass on what is queued. Until there is output, the caller sees nothing and a fallback can still serve."""
        if self._on_frames and self._frames and self.outputs:
            frames, self._frames = self._frames, []
            self._on_frames(b"".join(frames))

    def proposal(self, kind: Kind, whole: Json | None, first_token: float | None) -> Proposal:
        """Check the answer, which was assembled here unless it came `whole`, and pass on its last frames."""
        proposal = proposal_of(kind, self.completion() if whole is None else whole, first_token)
        self.flush()
        if whole and self._on_frames and kind == "chat":
            self._on_frames(frames_of(whole))
        return proposal

    def completion(self) -> Json:
        if not self.whole:
            raise failures.cut()
        for index, choice in self._choices.items():
            if not choice.ending:
                self.emit({}, "tool_calls" if choice.calls else "stop", index=index)
        choices = [self._choices[index].built(index) for index in sorted(self._choices)]
        return self.head | {"object": "chat.completion", "choices": choices, "usage": self.usage}


def _merge(into: Json, delta: Json) -> None:
    for name, value in delta.items():
        if isinstance(value, dict):
            _merge(into.setdefault(name, {}), value)
        elif isinstance(value, list):
            into.setdefault(name, []).extend(value)
        elif isinstance(value, str) and name not in _WHOLE:
            into.setdefault(name, _Text()).append(value)
        elif value is not None and (value or name not in into):
            into[name] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _joined(inner) for name, inner in value.items()}
    return "".join(value) if isinstance(value, _Text) else value
