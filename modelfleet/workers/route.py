"""The route role: publishes fleet.toml, routes jobs and sweeps."""

import asyncio
import sys
from contextlib import suppress
from functools import cache

from modelfleet.adapters import check_adapters
from modelfleet.config.settings import Settings, read_settings
from modelfleet.domain.errors import FleetError
from modelfleet.store import presence, sweep
from modelfleet.store.record import FLEET_DESK, desk_of
from modelfleet.store.settings import is_published, publish
from modelfleet.tasks.router import Router
from modelfleet.telemetry import logs
from modelfleet.workers import notices
from modelfleet.workers.worker import Worker, task

_WORKERS_WAIT = 5.0  # seconds
_SWEEP_EVERY = 0.1  # seconds, and so the precision of back-offs and deadlines


@cache
def router_of(worker: Worker) -> Router:
    desk = FLEET_DESK if worker.role == "route" else desk_of(worker.host)
    return Router(worker.store, worker.secrets, worker.published, worker.live, desk)


@task("route")
async def route(worker: Worker) -> None:
    await router_of(worker).run_pass()


class _Config:
    """Publishes fleet.toml when it changes. A file with a fault is refused, and what was published stays."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._seen: object = None
        self._changing: object = None

    async def follow(self) -> None:
        worker = self._worker
        if (stamp := self._stamp()) == self._seen and await is_published(worker.store):
            return
        if self._seen is not None and stamp != self._changing:  # it may be half written
            self._changing = stamp
            return
        try:
            settings = await asyncio.to_thread(self._read)
        except FleetError as error:
            try:
                await worker.published.refresh()
            except FleetError:
                raise error from None
            logs.warning("config_refused", code=error.code)
            print(f"Keeping the settings as they were. {error.message}", file=sys.stderr, flush=True)
        else:
            await publish(worker.store, settings)
            await worker.published.refresh()
            logs.event("config_published", version=worker.published.version)
        self._seen = stamp

    def _read(self) -> Settings:
        settings = read_settings(self._worker.site.config)
        check_adapters(settings)
        return settings

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._worker.site.config.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size


async def publish_config(worker: Worker) -> None:
    config = _Config(worker)
    await config.follow()
    worker.every(0.3, config.follow)


async def _await_workers(worker: Worker) -> None:
    """A fleet that starts all at once must not send its backlog to fallbacks because some worker was slower."""
    with suppress(TimeoutError, FleetError):
        async with asyncio.timeout(_WORKERS_WAIT):
            while await presence.missing_roles(worker.store, worker.settings) - {"route"}:
                await asyncio.sleep(0.03)


async def run(worker: Worker) -> None:
    router, full = router_of(worker), False

    async def watch_memory() -> None:
        nonlocal full
        full = await sweep.memory_is_short(worker.store)

    await _await_workers(worker)
    worker.every(0.25, router.look)
    worker.every(0.5, watch_memory)
    worker.every(_SWEEP_EVERY, lambda: sweep.sweep(worker.store, lease=worker.settings.limits.lease, full=full))
    worker.consume(FLEET_DESK, 2)  # so that one pass is worked out while the other's moves are being synced
    notices.start(worker)
    await worker.arrive()
