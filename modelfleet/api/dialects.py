"""How an answer is written for its caller. Jobs speak OpenAI's format, so that dialect changes the least."""

from typing import Protocol

from modelfleet.api.replies import encode, error_body
from modelfleet.client.results import answer_of, service_of
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, Result

_DONE = b"data: [DONE]\n\n"


class Dialect(Protocol):
    def whole(self, result: Result) -> Json:
        """The body of an unstreamed reply."""

    def events(self, frames: bytes) -> bytes:
        """What to send for some of a job's chunk frames."""

    def ending(self, result: Result) -> bytes:
        """The last events of a stream that succeeded."""

    def error(self, error: FleetError) -> bytes:
        """The last event of a stream that failed."""


class OpenAI:
    def __init__(self, *, usage: bool = False) -> None:
        self._usage = usage

    def whole(self, result: Result) -> Json:
        return answer_of(result)

    def events(self, frames: bytes) -> bytes:
        return frames

    def ending(self, result: Result) -> bytes:
        answer = answer_of(result)
        if self._usage:
            chunk = {name: answer.get(name) for name in ("id", "created", "model", "usage")}
            chunk |= {"object": "chat.completion.chunk", "choices": []}
            return b"data: %b\n\n" % encode(chunk | {"fleet": answer.get("fleet", {}) | service_of(result)}) + _DONE
        # Readers that did not ask for usage expect a choice in every chunk, and skip comments.
        return b": fleet %b\n\n" % encode(answer["fleet"]) + _DONE if "fleet" in answer else _DONE

    def error(self, error: FleetError) -> bytes:
        return b"data: %b\n\n" % encode(error_body(error))
