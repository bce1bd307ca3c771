"""The connection to Redis. Calls that are waiting at the same time share one round trip, and so one disk sync."""

import asyncio
import hashlib
import math
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import hiredis
from redis.asyncio import Redis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, OutOfMemoryError, ReadOnlyError, RedisError, ResponseError

from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store import keys
from modelfleet.store.address import Address
from modelfleet.store.scripts import Script as Script
from modelfleet.telemetry import logs

pack: Callable[[Any], bytes] = hiredis.pack_command  # several times quicker than redis-py's

FORMAT = 1
UNREACHABLE = (RedisError, OSError)
_SILENCE = 5.0  # seconds, after which a connection counts as dead
# WAIT covers all that came before its connection's last write. A message counts as one, and needs no memory.
_REPLICA_WAIT = pack(("PUBLISH", "mf:replicas", "")) + pack(("WAIT", 1, 2000))
_LONGEST_SOCKET_PATH = 100

T = TypeVar("T")
Argument = str | bytes | int | float


def embedded_socket(site: Site) -> Path:
    """Where the embedded server listens, in a folder that only its user may enter."""
    path = site.data / "store" / "redis.sock"
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        return path
    name = hashlib.sha256(os.fsencode(site.data)).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"modelfleet-{name}" / path.name


def address_of(site: Site) -> Address:
    return Address(site.redis or f"unix://{embedded_socket(site)}")


class _Call(NamedTuple):
    packed: bytes
    reply: asyncio.Future[Any]
    replicated: bool


class Store:
    """Every failure to reach Redis is a FleetError with the code `store_unavailable`."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.redis: Redis = address.client(silence=_SILENCE)
        self._pool = address.client(silence=None).connection_pool  # timed here, by the round trip
        self._skew = time.time() - time.monotonic()
        self._clock_error = math.inf
        self._waiting: list[_Call] = []
        self._pump: asyncio.Task[None] | None = None
        self._connection: AbstractConnection | None = None
        self._used = 0.0
        self._greeted = False
        self._away = False

    @classmethod
    async def open(cls, site: Site) -> Self:
        store = cls(address_of(site))
        try:
            await store.greet()
        except FleetError:
            await store.close()
            raise
        return store

    async def greet(self) -> None:
        """Read the store's clock, and check that its format is one that this release knows."""
        await self.set_clock()
        if not self._greeted and not (await self.call("COMMAND", "INFO", "BLMPOP"))[0]:
            raise FleetError(
                "invalid_config", f"The server at {self.address} is too old. Use Redis or Valkey 7 or later."
            )
        self._greeted = True
        if int(await self.call("GET", keys.FORMAT) or 0) > FORMAT:
            raise FleetError("invalid_config", "The store was written by a newer modelfleet. Upgrade this one.")

    async def close(self) -> None:
        if self._pump:
            await asyncio.wait([self._pump])
        await self.redis.connection_pool.disconnect()
        await self._pool.disconnect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def now(self) -> float:
        """The time by the store's clock, the only one that the whole fleet shares."""
        return time.monotonic() + self._skew

    async def set_clock(self) -> None:
        asked = time.monotonic()
        seconds, microseconds = await self.call("TIME")
        # A slow reply says little about when it was true.
        if (took := time.monotonic() - asked) < max(self._clock_error, 0.1):
            self._clock_error = took
            self._skew = int(seconds) + int(microseconds) / 1e6 - time.monotonic()

    def call(self, *command: Argument, replicated: bool = False) -> asyncio.Future[Any]:
        """The raw reply to a command that does not block.

        Under Sentinel, `replicated` waits until a replica has all that the command wrote or read.
        """
        loop = asyncio.get_running_loop()
        call = _Call(pack(command), loop.create_future(), replicated and self.address.sentinel)
        self._waiting.append(call)
        if self._pump is None:
            self._pump = loop.create_task(self._send_waiting())
        return call.reply

    async def run(self, script: Script, *args: Argument, keys: Sequence[str] = (), replicated: bool = False) -> Any:
        try:
            return await self.call("EVALSHA", script.sha, len(keys), *keys, *args, replicated=replicated)
        except NoScriptError:
            return await self.call("EVAL", script.source, len(keys), *keys, *args, replicated=replicated)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[AbstractConnection]:
        """One of its own, for commands that block. It is closed afterwards, since a reply may still be due."""
        pool = self._pool
        async with asyncio.timeout(_SILENCE):
            connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            yield connection
        finally:
            await connection.disconnect(nowait=True)
            await pool.release(connection)

    def unavailable(self, error: BaseException) -> FleetError:
        fix = "Is `modelfleet up` running with this data folder?" if self.address.local else "Check the URL."
        reason = str(error).rstrip(".") or "no answer"
        return FleetError("store_unavailable", f"Cannot use Redis at {self.address} ({reason}). {fix}", retry_after=1)

    async def _send_waiting(self) -> None:
        try:
            while self._waiting:
                calls, self._waiting = self._waiting, []
                try:
                    replies = await self._exchange(calls)
                    self._away = False
                except UNREACHABLE as error:
                    if not self._away:
                        logs.warning("store_unavailable")
                    self._away = True
                    await self._hang_up()
                    replies = [self.unavailable(error) for _ in calls]
                for call, reply in zip(calls, replies, strict=True):
                    if not call.reply.done():
                        (call.reply.set_exception if isinstance(reply, Exception) else call.reply.set_result)(reply)
        finally:
            self._pump = None

    async def _exchange(self, calls: list[_Call]) -> list[Any]:
        packed = b"".join([call.packed for call in calls])
        confirm = any(call.replicated for call in calls)
        async with asyncio.timeout(_SILENCE + len(packed) / 10e6):
            connection = await self._connected()
            await connection.send_packed_command(packed + _REPLICA_WAIT if confirm else packed, check_health=False)
            replies = [await self._reply(connection) for _ in calls]
            if confirm and [await connection.read_response() for _ in range(2)][-1] < 1:
                lone = FleetError("store_unavailable", "No Redis replica confirmed the write.", retry_after=1)
                replies = [lone if call.replicated else reply for call, reply in zip(calls, replies, strict=True)]
        self._used = time.monotonic()
        return replies

    async def _reply(self, connection: AbstractConnection) -> Any:
        try:
            return await connection.read_response()
        except ReadOnlyError:
            raise  # a demoted master: connect anew
        except OutOfMemoryError:
            return FleetError("backlog_full", "Redis is out of memory. Try again when jobs have ended.", retry_after=10)
        except ResponseError as error:
            passing = str(error).startswith(("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED", "READONLY"))
            if passing:
                raise
            return error

    async def _connected(self) -> AbstractConnection:
        pool = self._pool
        if self._connection and time.monotonic() - self._used > 0.2:
            # The pool notices a connection that was closed while it idled.
            await pool.release(self._connection)
            self._connection = None
        if self._connection is None:
            self._connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        return self._connection

    async def _hang_up(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.disconnect(nowait=True)
            await self._pool.release(connection)


async def patiently(step: Callable[[], Awaitable[T]], seconds: float = math.inf) -> T:
    """Repeat a step that is safe to repeat while the store is away, for so many seconds at most."""
    until = time.monotonic() + seconds
    while True:
        try:
            return await step()
        except FleetError as error:
            if not is_outage(error) or time.monotonic() > until:
                raise
        await asyncio.sleep(0.2)


def is_outage(error: BaseException) -> bool:
    """Whether an error says only that the store is away, which the store has logged already."""
    return isinstance(error, FleetError) and error.code == "store_unavailable"


def pairs(flat: Sequence[bytes]) -> Iterator[tuple[str, bytes]]:
    """The fields and values of a raw HGETALL reply."""
    return zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)
