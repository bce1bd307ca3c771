"""Cuts a reply's bytes into events, for a format's reader to translate."""

from abc import ABC, abstractmethod
from typing import ClassVar

from modelfleet.adapters.assembly import Assembly
from modelfleet.domain.jobs import Json, Kind


class Reader(ABC):
    """Reads one reply. Where that has the wrong shape, its methods may raise whatever they trip on."""

    separator: ClassVar[bytes] = b"\n\n"

    def __init__(self, assembly: Assembly, request: bytes) -> None:
        self.assembly = assembly
        self.request = request
        self._pending = bytearray()

    @abstractmethod
    def event(self, event: bytes) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def whole(self, kind: Kind, reply: Json) -> Json | None:
        """Take an unstreamed reply: into the assembly, or else returned in OpenAI's shape."""

    def is_stream(self, start: bytes, content_type: str) -> bool:
        """Some servers answer in one piece though they were asked for a stream."""
        if not (start := start.lstrip()):
            return "json" not in content_type
        return "event-stream" in content_type or not start.startswith((b"{", b"<"))

    def feed(self, data: bytes) -> None:
        # Events are cut out as bytes, so a character that is split across packets is whole before it is decoded.
        searched = max(len(self._pending) - 1, 0)
        self._pending += data.replace(b"\r", b"")
        end = self._pending.rfind(self.separator, searched)
        if end < 0:
            return
        events = bytes(self._pending[:end]).split(self.separator)
        del self._pending[: end + len(self.separator)]
        for event in events:
            self.event(event)


def data_of(event: bytes) -> bytes:
    """The data of a server-sent event. Empty for a comment."""
    if event.startswith(b"data: ") and b"\n" not in event:
        return event[6:]
    return b" ".join([line[5:].strip() for line in event.split(b"\n") if line.startswith(b"data:")])
