"""Hears which jobs have changed, so that those who wait for them need not poll."""

import asyncio
import os
from contextlib import suppress
from weakref import WeakValueDictionary

from modelfleet.domain.errors import FleetError
from modelfleet.store.connection import UNREACHABLE, Store

_PING_EVERY = 3.0  # seconds


class Signal:
    """Counts the changes of one job."""

    def __init__(self) -> None:
        self.changes = 0
        self._waiters: set[asyncio.Future[None]] = set()

    def fire(self) -> None:
        self.changes += 1
        for waiter in self._waiters:
            _release(waiter)

    async def wait(self, seen: int, seconds: float) -> None:
        if self.changes == seen:
            loop = asyncio.get_running_loop()
            self._waiters.add(waiter := loop.create_future())
            timer = loop.call_later(seconds, _release, waiter)
            try:
                await waiter
            finally:
                timer.cancel()
                self._waiters.discard(waiter)


def _release(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Listener:
    def __init__(self, store: Store) -> None:
        self.channel = f"mf:watcher:{os.urandom(8).hex()}"
        self._store = store
        self._signals: WeakValueDictionary[str, Signal] = WeakValueDictionary()
        self._task: asyncio.Task[None] | None = None

    @property
    def listening(self) -> bool:
        return self._task is not None

    def signal(self, job: str) -> Signal:
        if self._task is None:
            self._task = asyncio.create_task(self._listen_for_ever())
        return self._signals.setdefault(job, Signal())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._task = None

    async def _listen_for_ever(self) -> None:
        while True:
            with suppress(*UNREACHABLE):
                await self._listen()
            await asyncio.sleep(0.2)

    async def _listen(self) -> None:
        async with self._store.connection() as connection, asyncio.timeout(2 * _PING_EVERY) as silence:
            await connection.send_command("SUBSCRIBE", self.channel)
            pings = asyncio.create_task(self._ping())
            try:
                while True:
                    kind, _, job = await connection.read_response()
                    if kind == b"subscribe":  # anything may have changed while nobody listened
                        for each in list(self._signals.values()):
                            each.fire()
                    elif not job:
                        silence.reschedule(asyncio.get_running_loop().time() + 2 * _PING_EVERY)
                    elif signal := self._signals.get(job.decode()):
                        signal.fire()
            finally:
                pings.cancel()

    async def _ping(self) -> None:
        """Through the main connection, so that silence also shows when the two have different servers."""
        while True:
            await asyncio.sleep(_PING_EVERY)
            with suppress(FleetError):
                await self._store.call("PUBLISH", self.channel, "")
