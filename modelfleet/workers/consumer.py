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

Refill: TypeAlias = Callable[[tuple[str, ...], int], Awaitable[list[Delivery]]]


class Slot:
    def __init__(self, delivery: Delivery, release: Callable[[], None]) -> None:
        self.delivery = delivery
        self._release: Callable[[], None] | None = release

    def free(self) -> None:
        """A task may call this once it has done with the model. Otherwise it happens when the task ends."""
        release, self._release = self._release, None
        if release:
            release()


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
        backlog = False
        while not self._closing:
            if (free := self.slots - self._busy) <= 0:
                backlog = self.slots > 0
                self._changed.clear()
                await self._changed.wait()
            elif backlog and self._refill:
                backlog = False
                with suppress(FleetError):  # the sweep recovers what a lost reply held
                    for delivery in await self._refill(self.queues, free):
                        backlog = True
                        self._start(delivery)
            else:
                pop = pack(("BLMPOP", _BLOCK, len(self.queues), *self.queues, "RIGHT", "COUNT", free))
                async with asyncio.timeout(_SILENCE):
                    await connection.send_packed_command(pop, check_health=False)
                    popped = await connection.read_response()
                for message in popped[1] if popped else ():
                    self._start(Delivery(message))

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

    def _release(self) -> None:
        self._busy -= 1
        self._changed.set()
