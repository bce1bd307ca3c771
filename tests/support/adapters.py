"""Calls to a model through its adapter alone, and a server that plays back given bytes."""

import asyncio
from contextlib import asynccontextmanager

from modelfleet.adapters import adapter_for
from modelfleet.adapters.frames import payloads
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.testing.wire import END, Wire, chunked

PRICE = {"input": "1", "output": "2"}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def settings(adapter, url="http://127.0.0.1:9", *, runtime="local", model="m", **more):
    more = ({"price": PRICE} if runtime == "cloud" else {}) | more
    return ModelSettings(adapter=adapter, runtime=runtime, url=url, model=model, **more)


class Line:
    """`async with Line(model) as line:`. After a call with `stream`, `frames` holds what was relayed."""

    def __init__(self, model):
        self.model, self.adapter, self.frames = model, adapter_for(model.adapter), []

    async def __aenter__(self):
        self.adapter.check(self.model)
        self.connection = self.adapter.connect(self.model)
        return self

    async def __aexit__(self, *raised):
        await self.connection.close()

    async def call(self, kind="chat", *, stream=False, cap=64, timeouts=None, **body):
        body = ({"messages": QUESTION} if kind == "chat" else {}) | body
        encoded = self.adapter.encode(self.model, kind, {"model": "route", **body}, max_output=cap, stream=stream)
        self.frames.clear()
        on_frames = self.frames.append if stream else None
        return await self.connection.call(kind, encoded, Timeouts(**timeouts or {}), on_frames)

    @property
    def choices(self):
        return [choice for chunk in payloads(b"".join(self.frames)) for choice in chunk["choices"]]

    @property
    def text(self):
        return "".join(choice["delta"].get("content") or "" for choice in self.choices)


def reply(*pieces, status=200, content_type="text/event-stream", headers="", complete=True):
    """The bytes of a chunked HTTP response. Unless `complete`, the connection drops after them."""
    head = f"HTTP/1.1 {status} -\r\nContent-Type: {content_type}\r\nTransfer-Encoding: chunked\r\n{headers}\r\n"
    return head.encode() + chunked(filter(None, pieces)) + (END if complete else b"")


@asynccontextmanager
async def playing(replies):
    """Yields the address of a server that sends `replies` to every request, or by path if it is a dict."""

    async def serve(wire, path, headers, body):
        data = replies.get(path, reply(b"{}", status=404)) if isinstance(replies, dict) else replies
        wire.write(data)
        if not data.endswith(END):
            wire.transport.close()

    wires = set()
    server = await asyncio.get_running_loop().create_server(lambda: Wire(serve, None, wires), "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for wire in list(wires):
            wire.transport.abort()
