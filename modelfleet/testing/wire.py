"""One connection to the provider. It writes its own HTTP, because a framework would not misbehave on request."""

import asyncio
import socket
import struct
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, cast

import httptools


class Wire(asyncio.Protocol):
    def __init__(
        self,
        serve: Callable[["Wire", str, dict[str, str], bytes], Coroutine[Any, Any, None]],
        tap: Callable[[bytes], None] | None,
        wires: set["Wire"],
    ) -> None:
        self._serve, self._tap, self._wires = serve, tap, wires
        self._parser = httptools.HttpRequestParser(self)
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.port: int = (transport.get_extra_info("peername") or ("", 0))[1]
        self._wires.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._wires.discard(self)
        if self._task:
            self._task.cancel()

    def data_received(self, data: bytes) -> None:
        if self._tap:
            self._tap(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.close()

    def on_message_begin(self) -> None:
        self._path = ""
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []

    def on_url(self, part: bytes) -> None:
        self._path += part.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        self._task = asyncio.create_task(self._serve(self, self._path, self._headers, b"".join(self._body)))

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def reset(self) -> None:
        linger = struct.pack("ii", 1, 0)
        self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.transport.abort()


END = b"0\r\n\r\n"


def response(status: int, body: bytes, headers: str = "") -> bytes:
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
    return head.encode() + body


def stream_head(content_type: str) -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()


def chunked(frames: Iterable[bytes]) -> bytes:
    return b"".join([b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames])
