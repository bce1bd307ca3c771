"""What every endpoint shares: who is calling, the request's body, and how a failure is answered."""

import asyncio
import contextlib
import functools
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from modelfleet.api.replies import refusal
from modelfleet.client import AsyncClient
from modelfleet.config.keys import KeySettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import ADMINISTRATOR, Json
from modelfleet.domain.requests import decode_json
from modelfleet.store import api_keys
from modelfleet.store.batches import Batches
from modelfleet.telemetry import logs

Access: TypeAlias = Literal["anyone", "key", "administrator"]


@functools.lru_cache(maxsize=1024)
def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


@dataclass(frozen=True)
class Front:
    fleet: AsyncClient
    admin_key: str
    batches: Batches
    batches_changed: asyncio.Event = field(default_factory=asyncio.Event)


class Call(Request):
    """A request whose caller is known."""

    key: KeySettings | None  # None is the administrator; unset where anyone has access

    @property
    def front(self) -> Front:
        front: Front = self.scope["front"]
        return front

    @property
    def fleet(self) -> AsyncClient:
        return self.front.fleet

    @property
    def owner(self) -> str:
        return self.key.name if self.key else ADMINISTRATOR

    @property
    def remote(self) -> bool:
        """Whether the caller may be on another machine. One who comes through a proxy may be."""
        if self.client is None or not _is_loopback(self.client.host):
            return True
        return any(
            name in (b"forwarded", b"x-forwarded-for", b"x-real-ip", b"via") for name, _ in self.scope["headers"]
        )

    def number(self, name: str, default: float, least: float, most: float) -> float:
        """A query parameter."""
        with contextlib.suppress(ValueError):
            if least <= (value := float(self.query_params.get(name, default))) <= most:
                return value
        raise FleetError("invalid_request", f"`{name}` must be a number from {least:,} to {most:,}")

    def sees(self, owner: str) -> bool:
        return self.key is None or self.key.name == owner

    def is_admin_key(self, secret: str) -> bool:
        return hmac.compare_digest(secret.encode(), self.front.admin_key.encode())

    async def authenticate(self) -> None:
        scheme, _, secret = self.headers.get("authorization", "").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else self.headers.get("x-api-key", "")
        if not secret:
            raise FleetError("invalid_api_key", "Send an API key, as `Authorization: Bearer KEY`")
        if self.is_admin_key(secret):
            self.key = None
        elif key := await api_keys.find(self.fleet.store, secret):
            self.key = key
        else:
            raise FleetError("invalid_api_key", "This API key is unknown or has been revoked")

    @property
    def declared_size(self) -> int:
        return int(self.headers.get("content-length", 0))

    def check_size(self, size: int, most: int, setting: str) -> None:
        if size > most:
            raise FleetError("request_too_large", f"The request is larger than {most:,} bytes (`limits.{setting}`)")

    async def document(self) -> Json:
        """The body, which must be a JSON object within the size limit."""
        most = (await self.fleet.settings()).limits.body
        self.check_size(self.declared_size, most, "body")
        parts, size, more = [], 0, True
        while more:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
            self.check_size(size, most, "body")
        body = decode_json(b"".join(parts).removeprefix(b"\xef\xbb\xbf"))
        if not isinstance(body, dict):
            raise FleetError("invalid_request", "The body must be a JSON object")
        return body


Handler: TypeAlias = Callable[[Call], Awaitable[ASGIApp]]


@dataclass(frozen=True)
class Endpoint:
    """Its handler's docstring describes it in the OpenAPI document, where `takes` and `gives` name schemas."""

    handler: Handler
    access: Access
    takes: str | None
    gives: str | None
    status: int
    query: dict[str, str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(scope, receive, send)
        try:
            if self.access != "anyone":
                await call.authenticate()
            if self.access == "administrator" and call.key:
                raise FleetError("permission_denied", "Only the administrator's key may do this")
            response = await self.handler(call)
            await response(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            # uvicorn breaks off a reply that has already begun, so it is never taken for a whole one.
            await refusal(presentable(error))(scope, receive, send)


def endpoint(
    method: str,
    path: str,
    *,
    access: Access = "key",
    takes: str | None = None,
    gives: str | None = None,
    status: int = 200,
    query: dict[str, str] | None = None,
) -> Callable[[Handler], Route]:
    """Make a route of a handler, which may raise FleetError. `query` describes its parameters, by name."""

    def route(handler: Handler) -> Route:
        served = Endpoint(handler, access, takes, gives, status, query or {})
        return Route(path, served, methods=[method], name=handler.__name__)

    return route


def presentable(error: Exception) -> FleetError:
    """The text of an unexpected error may hold another caller's content, so it goes to nobody."""
    if isinstance(error, FleetError):
        return error
    logs.failure("request_failed", error)
    return FleetError("internal_error", "The front failed on this request. Its log says where")
