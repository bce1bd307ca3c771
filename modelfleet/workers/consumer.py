"""Takes messages off queues, never more than there are free slots, and hands them to Celery.

Celery's own consumer has one limit for all of a worker's queues, and takes one message per round trip.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

from greenlet import greenlet

from modelfleet.domain.errors import FleetError
from modelfleet.store.attempts import Delivery
from modelfleet.store.connection import UNREACHABLE, Store, pack
from modelfleet.telemetry import logs

_BLOCK = 0.5  # seconds that one pop waits, and so the longest that a change of queues or slots takes
_SILENCE = 5.0
_HAND_OVER = 0.01  # seconds, at most

Refill: TypeAlias = Callable[[tuple[str, ...], int], Awaitable[list[Delivery]]]


class Slot:
    def __init__(self, delivery: Delivery, release: Callable[[], asyncio.Future[None] | None]) -> None:
        self.delivery = delivery
        self._release: Callable[[], asyncio.Future[None] | None] | None = release

    def free(self) -> asyncio.Future[None] | None:
        release, self._release = self._release, None
        return release() if release else None

    async def hand_over(self) -> None:
        """For a task that has done with its model. Under a backlog the next one starts first, so that none idles."""
        if refilled := self.free():
            await asyncio.wait([refilled], timeout=_HAND_OVER)


current_slot: contextvars.ContextVar[Slot] = contextvars.ContextVar("current_slot")


class Consumer:
    """Its queues share its slots. Earlier queues go first. Under a backlog it gets its messages from `refill`."""

    def __init__(self, store: Store, deliver: Callable[[bytes], None], refill: Refill | None) -> None:
        self.queues: tuple[str, ...] = ()
        self.slots = 0
        self._store = store
        self._deliver = deliver
        self._refill = refill
        self._busy = 0
        self._refilled: asyncio.Future[None] | None = None  # the next refill, while there is a backlog
        self._closing = False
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

    async def _consume_for_ever(self) -> None:
        while not self._closing:
            with suppress(*UNREACHABLE):
                async with self._store.connection() as connection:
                    await self._consume(connection)
                return
            await asyncio.sleep(0.2)

    async def _consume(self, connection: Any) -> None:
        while not self._closing:
            if (free := self.slots - self._busy) <= 0:
                if self._refill and not self._refilled:
                    self._refilled = asyncio.get_running_loop().create_future()
                self._changed.clear()
                await self._changed.wait()
            elif self._refill and self._refilled:
                await self._take_backlog(self._refill, self._refilled, free)
            else:
                pop = pack(("BLMPOP", _BLOCK, len(self.queues), *self.queues, "RIGHT", "COUNT", free))
                async with asyncio.timeout(_SILENCE):
                    await connection.send_packed_command(pop, check_health=False)
                    popped = await connection.read_response()
                for message in popped[1] if popped else ():
                    self._start(Delivery(message))

    async def _take_backlog(self, refill: Refill, refilled: asyncio.Future[None], free: int) -> None:
        self._refilled = following = asyncio.get_running_loop().create_future()
        deliveries = []
        with suppress(FleetError):  # the sweep recovers what a lost reply held
            deliveries = await refill(self.queues, free)
        for delivery in deliveries:
            self._start(delivery)
        refilled.set_result(None)
        if len(deliveries) < free:
            self._refilled = None
            following.set_result(None)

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

    def _release(self) -> asyncio.Future[None] | None:
        self._busy -= 1
        self._changed.set()
        return self._refilled
