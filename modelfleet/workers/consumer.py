"""Takes messages off queues as slots become free, and hands them to Celery.

Celery's own consumer has one limit for all of a worker's queues, and takes one message per round trip.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from greenlet import greenlet

from modelfleet.domain.errors import FleetError
from modelfleet.store.attempts import Delivery
from modelfleet.store.connection import UNREACHABLE, Store, pack
from modelfleet.telemetry import logs

_BLOCK = 0.5  # seconds that one pop waits, and so the longest that a change of queues or slots takes
_SILENCE = 5.0
_LOOK_EVERY = 0.01  # seconds, for attempts to claim ahead
_BRIEF = 0.25  # seconds: beside a longer call, the time to fetch the next one does not matter


class Backlog(Protocol):
    async def claim_next(self, queues: tuple[str, ...], most: int) -> list[Delivery]:
        """Only what is waiting now, and so what no idle worker has wanted."""

    async def give_back(self, delivery: Delivery) -> None: ...


class Slot:
    def __init__(self, delivery: Delivery, release: Callable[[float], None]) -> None:
        self.delivery = delivery
        self._release: Callable[[float], None] | None = release
        self._taken = time.monotonic()

    def free(self) -> None:
        """A task may call this once it has done with the model. Otherwise it happens when the task ends."""
        release, self._release = self._release, None
        if release:
            release(time.monotonic() - self._taken)


current_slot: contextvars.ContextVar[Slot] = contextvars.ContextVar("current_slot")


class Consumer:
    """Its queues share its slots. Earlier queues go first.

    With a `backlog` of brief tasks, each slot's next one is claimed ahead, and given back unless it can start soon.
    """

    def __init__(self, store: Store, deliver: Callable[[bytes], None], backlog: Backlog | None) -> None:
        self.queues: tuple[str, ...] = ()
        self.slots = 0
        self._store = store
        self._deliver = deliver
        self._backlog = backlog
        self._busy = 0
        self._ahead: deque[Delivery] = deque()
        self._brisk_until = self._next_look = 0.0
        self._closing = False
        self._context = contextvars.copy_context()
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._consume_for_ever())

    def set(self, queues: tuple[str, ...], slots: int) -> None:
        self.queues, self.slots = queues, slots
        self._changed.set()

    async def close(self) -> None:
        """Waits for a pop that is under way, whose messages would otherwise be left to the sweep."""
        self._closing = True
        self._changed.set()
        await self._task
        await self._give_back()

    async def _consume_for_ever(self) -> None:
        while not self._closing:
            with suppress(*UNREACHABLE):
                async with self._store.connection() as connection:
                    await self._consume(connection)
                return
            await asyncio.sleep(0.2)

    async def _consume(self, connection: Any) -> None:
        while not self._closing:
            self._start_ahead()
            if (free := self.slots - self._busy) > 0:
                pop = pack(("BLMPOP", _BLOCK, len(self.queues), *self.queues, "RIGHT", "COUNT", free))
                async with asyncio.timeout(_SILENCE):
                    await connection.send_packed_command(pop, check_health=False)
                    popped = await connection.read_response()
                for message in popped[1] if popped else ():
                    self._start(Delivery(message))
            elif self._backlog and time.monotonic() < self._brisk_until:
                await self._claim_ahead(self._backlog)
            elif self._ahead:
                await self._give_back()
            else:
                self._changed.clear()
                await self._changed.wait()

    async def _claim_ahead(self, backlog: Backlog) -> None:
        """Looks again and again, since a router publishes the next attempt only once the last has been reported."""
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._next_look - time.monotonic()):
                await self._changed.wait()
                return
        self._next_look = time.monotonic() + _LOOK_EVERY
        if (room := self.slots - len(self._ahead)) > 0:
            with suppress(FleetError):  # the sweep recovers what a lost reply held
                self._ahead += await backlog.claim_next(self.queues, room)

    async def _give_back(self) -> None:
        while self._backlog and self._ahead:
            await self._backlog.give_back(self._ahead.popleft())

    def _start_ahead(self) -> None:
        while self._ahead and self._busy < self.slots and not self._closing:
            self._start(self._ahead.popleft())

    def _start(self, delivery: Delivery) -> None:
        self._busy += 1
        runner = greenlet(self._run)
        runner.gr_context = contextvars.copy_context()
        runner.switch(delivery)

    def _run(self, delivery: Delivery) -> None:
        current_slot.set(slot := Slot(delivery, self._release))
        try:
            self._deliver(delivery.message)
        except Exception as error:
            logs.failure("message_dropped", error)
        finally:
            slot.free()

    def _release(self, seconds: float) -> None:
        if seconds < _BRIEF and self._busy >= self.slots:
            self._brisk_until = time.monotonic() + _BRIEF
        self._busy -= 1
        self._changed.set()
        if self._ahead:  # without waiting for a claim that is under way
            asyncio.get_running_loop().call_soon(self._start_ahead, context=self._context)
