"""Keeps a worker out of the fleet unless its keys fit, at its start and after every rotation."""

import asyncio

from modelfleet.domain.errors import FleetError
from modelfleet.store import membership
from modelfleet.store.connection import patiently
from modelfleet.store.secret_files import SecretFiles
from modelfleet.telemetry import logs
from modelfleet.workers.processes import beat
from modelfleet.workers.worker import Worker

_QUIET_TRIES = 40  # roles that start together wait a moment for the router as a matter of course


class KeyCheck:
    def __init__(self, worker: Worker) -> None:
        self.refusal: FleetError | None = None  # why it stopped the worker
        self._worker = worker
        self._files = SecretFiles.under(worker.site.data)

    async def start(self) -> None:
        """Waits for a router to have run. Raises FleetError for keys that do not fit."""
        worker, tries = self._worker, 0
        while not (worker.stopping.is_set() or await patiently(self._fits)):
            if (tries := tries + 1) == _QUIET_TRIES:
                logs.warning("waiting_for_router")
            beat()
            await asyncio.sleep(0.05)
        worker.every(1, self._follow)

    async def _fits(self) -> bool:
        if self._worker.role != "route":
            return await membership.check(self._worker.store, self._files)
        await membership.declare(self._worker.store, self._files)
        return True

    async def _follow(self) -> None:
        try:
            await self._fits()
        except FleetError as error:
            if error.code != "conflict":
                raise
            self.refusal = error
            self._worker.stopping.set()
