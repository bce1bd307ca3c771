"""The HTTP front, put together and served."""

import asyncio
import gc
import signal
import socket
from contextlib import suppress
from typing import NoReturn

import uvicorn
import uvloop
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from modelfleet.api import (
    answers,
    approvals,
    artifacts,
    batches,
    discovery,
    explanations,
    files,
    jobs,
    metrics,
    openapi,
    status_page,
)
from modelfleet.api.batch_runner import run_batches
from modelfleet.api.endpoints import Call, Endpoint, Front
from modelfleet.client import AsyncClient
from modelfleet.config.parsing import nearest
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store.batches import Batches
from modelfleet.store.secrets import admin_key
from modelfleet.telemetry import logs, tracing
from modelfleet.workers.descriptors import raise_descriptor_limit

# The busiest first.
_AREAS = (answers, jobs, discovery, files, batches, explanations, artifacts, approvals, status_page, metrics, openapi)
ROUTES: list[Route] = [route for area in _AREAS for route in area.routes]

_PENDING_CONNECTIONS = 4096
_KEEP_ALIVE = 75  # seconds: longer than clients and load balancers keep an idle connection, so that they close first
_DRAIN = 20


class Application:
    """Only Starlette's routes: its middleware would hand the text of an exception to the log."""

    def __init__(self, front: Front) -> None:
        self._front = front

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["front"], scope["routes"] = self._front, ROUTES
        for route in ROUTES:
            match, found = route.matches(scope)
            if match is Match.FULL:
                return await route.app(scope | found, receive, send)  # type: ignore[operator]
        return await _UNKNOWN(scope, receive, send)


async def _refuse_unknown(call: Call) -> NoReturn:
    path = call.scope["path"]
    if methods := [method for route in ROUTES if route.path_regex.match(path) for method in route.methods or ()]:
        raise FleetError("method_not_allowed", f"This path takes {', '.join(sorted(methods))}, not {call.method}")
    if path.startswith("/v1/responses"):
        raise FleetError("not_found", "The Responses API is not offered. Use /v1/chat/completions")
    raise FleetError("not_found", f"No endpoint is at {path[:100]!r}{nearest(path, {route.path for route in ROUTES})}")


_UNKNOWN = Endpoint(_refuse_unknown, "key", None, None, 404, {})


def serve(site: Site, host: str, port: int) -> None:
    """Blocks until SIGTERM or Ctrl-C, and then lets the callers on the line finish."""
    logs.configure("front")
    tracing.configure("front")
    raise_descriptor_limit()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_PENDING_CONNECTIONS)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        message = f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port"
        raise FleetError("invalid_config", message) from None
    with listener:
        uvloop.run(_serve(site, listener))
    tracing.flush()


async def _serve(site: Site, listener: socket.socket) -> None:
    async with AsyncClient.at(site) as fleet:
        front = Front(fleet, admin_key(site), Batches(fleet.store, fleet.secrets.content))
        config = uvicorn.Config(
            Application(front),
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_PENDING_CONNECTIONS,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_DRAIN,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, which would end the process before it has cleaned up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        runner = asyncio.create_task(run_batches(front))
        gc.freeze()
        gc.set_threshold(20_000)
        logs.event("listening", port=listener.getsockname()[1])
        try:
            await server.serve([listener])
        finally:
            runner.cancel()
            with suppress(asyncio.CancelledError):
                await runner
