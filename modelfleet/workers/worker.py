"""What every role has: the store, its secrets, a Celery node, consumers, and a way to stop."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from modelfleet.adapters import Connection, adapter_for
from modelfleet.client import AsyncClient
from modelfleet.config.models import ModelSettings
from modelfleet.config.settings import Settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.registry.live import LiveOutcomes
from modelfleet.store import presence
from modelfleet.store.connection import patiently
from modelfleet.store.secrets import Holder, Secrets
from modelfleet.telemetry import logs
from modelfleet.workers.app import current_worker, task
from modelfleet.workers.consumer import Backlog, Consumer
from modelfleet.workers.node import Node
from modelfleet.workers.processes import beat

__all__ = ["Worker", "task"]

T = TypeVar("T")
_PASSING = ("store_unavailable", "not_ready")
_START_PATIENCE = 5.0  # seconds


class Worker:
    def __init__(self, site: Site, role: Holder, host: str | None = None) -> None:
        self.site = site
        self.role = role
        self.client = AsyncClient.at(site)
        self.secrets = self.client.secrets = Secrets.load(site, role, host)
        self.store, self.published, self.host = self.client.store, self.client.published, self.secrets.host
        self.name = f"{role}-{os.urandom(3).hex()}@{self.host}"
        self.live = LiveOutcomes(self.store, self.published)
        self.stopping = asyncio.Event()
        self.checked = False
        self._node = Node(self.store.address, self.name, self._queues)
        self._consumers: dict[str, Consumer] = {}
        self._connections: dict[str, tuple[ModelSettings, Connection]] = {}
        self._retired: list[Connection] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loops: list[asyncio.Task[None]] = []

    @property
    def settings(self) -> Settings:
        return self.published.current

    def consume(self, queue: str, slots: int, *, then: str | None = None, backlog: Backlog | None = None) -> None:
        """Run up to `slots` tasks at once from a queue, and from `then` when it is empty. Call again to change it."""
        if queue not in self._consumers:
            if not slots or self.stopping.is_set():
                return
            self._consumers[queue] = Consumer(self.store, self._node.deliver, backlog)
        self._consumers[queue].set((queue, then) if then else (queue,), slots)
        self._node.show_slots(sum(consumer.slots for consumer in self._consumers.values()))

    def connection(self, name: str) -> Connection:
        model = self.settings.models[name]
        known, connection = self._connections.get(name, (None, None))
        if connection is None or (known is not model and known != model):
            self._retired += [connection] if connection else []  # it may have calls under way
            connection = adapter_for(model.adapter).connect(model)
        self._connections[name] = model, connection
        return connection

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that a drain waits for."""
        self._tasks.add(started := asyncio.create_task(work))
        started.add_done_callback(self._tasks.discard)
        return started

    def every(self, seconds: float, step: Callable[[], Awaitable[object]]) -> None:
        """Repeat a step from now until the worker has drained, whatever it raises."""

        async def repeat() -> None:
            while True:
                try:
                    await step()
                except Exception as error:
                    if not (isinstance(error, FleetError) and error.code in _PASSING):
                        logs.failure("upkeep_failed", error)
                await asyncio.sleep(seconds)

        self._loops.append(asyncio.create_task(repeat()))

    async def run(
        self,
        role: Callable[["Worker"], Awaitable[None]],
        *,
        prepare: Callable[["Worker"], Awaitable[None]] | None,
        grace: float | None,
    ) -> None:
        """Until SIGTERM or Ctrl-C, and then for `grace` seconds at most while tasks finish."""
        current_worker.set(self)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self.stopping.set))
        try:
            await self._connect(prepare)
            if not self.stopping.is_set():
                self.every(1, self._beat)
                self.every(1, self._follow)
                self.every(1, self.live.flush)
                logs.event("worker_started", worker=self.name)
                await role(self)
                await self.stopping.wait()
                await asyncio.gather(*(consumer.close() for consumer in self._consumers.values()))
                if self._tasks:
                    await asyncio.wait(self._tasks, timeout=grace)
        finally:
            await self._close()

    async def arrive(self) -> None:
        """Say that this worker has looked at its models, whatever it found."""
        await patiently(lambda: presence.arrive(self.store))
        self.checked = True
        await self.announce()

    async def announce(self) -> None:
        now = self.store.now()
        expires, clock = now + self.settings.limits.lease, time.time() - now
        report = presence.Report(
            self.name, self.role, self.host, os.getpid(), expires, clock, self.published.version, self.checked
        )
        with suppress(FleetError):  # the next report follows within a second
            await presence.announce(self.store, report)

    async def _connect(self, prepare: Callable[["Worker"], Awaitable[None]] | None) -> None:
        """A store that cannot be reached at the start is an error; a router that has yet to start is waited for."""
        await patiently(self.store.greet, _START_PATIENCE)
        self._node.start()
        if prepare:
            await prepare(self)
        while not (self.stopping.is_set() or (self._node.ready and self.published.version)):
            if not self._node.alive:
                raise FleetError("store_unavailable", f"Celery could not start on Redis at {self.store.address}.")
            beat()
            with suppress(FleetError):
                await self.published.refresh()
            await asyncio.sleep(0.03)

    async def _beat(self) -> None:
        if not self._node.alive:  # Flower's shutdown, or a fault of Celery's: drain, for the supervisor to restart
            self.stopping.set()
        beat()

    async def _follow(self) -> None:
        await self.store.set_clock()
        await self.published.refresh()
        self.secrets.reload()
        await self.announce()

    async def _close(self) -> None:
        for running in (unfinished := [*self._loops, *self._tasks]):
            running.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        for connection in [*self._retired, *(connection for _, connection in self._connections.values())]:
            await connection.close()
        with suppress(FleetError):
            await presence.leave(self.store, self.name)
        await self.client.close()
        if self._node.alive:
            self._node.stop()

    def _queues(self) -> list[str]:
        return sorted(
            {queue for consumer in list(self._consumers.values()) if consumer.slots for queue in consumer.queues}
        )
