"""Server-sent events, and noticing that a caller has left."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from modelfleet.api.endpoints import presentable
from modelfleet.domain.errors import FleetError

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Interrupt the block with ClientDisconnect as soon as the caller leaves."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        block.reschedule(0)

    try:
        async with asyncio.timeout(None) as block:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if block.expired():
            raise ClientDisconnect from None
        raise


async def send_events(
    receive: Receive, send: Send, job: str, events: AsyncGenerator[bytes], error_event: Callable[[FleetError], bytes]
) -> None:
    """The reply begins with the first event. A failure before it is raised, so that it gets its own status."""
    begun, last = False, b""
    try:
        async with while_connected(receive), aclosing(events):
            async for event in events:
                if not begun:
                    headers = [*_HEADERS, (b"x-modelfleet-job", job.encode())]
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                    begun = True
                await send({"type": "http.response.body", "body": event, "more_body": True})
    except Exception as error:
        if not begun or isinstance(error, ClientDisconnect):
            raise
        last = error_event(presentable(error))
    await send({"type": "http.response.body", "body": last})
