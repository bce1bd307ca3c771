"""Runs a batch's lines as jobs, a window at a time.

A line's job is found again from the batch's id and the line's digest, so a resumed batch pays for nothing twice.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from modelfleet.client import AsyncClient, AsyncJob
from modelfleet.client.batches.lines import Line
from modelfleet.client.results import answer_of, service_of
from modelfleet.config.keys import KeySettings
from modelfleet.domain.errors import FleetError, status_of
from modelfleet.domain.jobs import FINAL_STATES, Failure, Json, Result

# Enough to keep every model's slots busy, and little enough to stop spending soon after a run is interrupted.
WINDOW_LINES = 1024
WINDOW_BYTES = 32 * 2**20
_PASSING = ("store_unavailable", "backlog_full", "not_ready")


class Book(Protocol):
    """Where a batch's lines come from and its outputs go."""

    def unanswered(self) -> AsyncIterator[Line]:
        """A new pass over the lines that have no output yet."""

    async def write(self, line: Line, output: Json) -> None: ...


class Batch:
    def __init__(
        self,
        fleet: AsyncClient,
        batch_id: str,
        book: Book,
        *,
        key: KeySettings | None = None,
        remote: bool = False,
        pace: Callable[[Json], Awaitable[None]] | None = None,
    ) -> None:
        self.id = batch_id
        self.awaiting_approval = 0
        self.held_up_by: str | None = None  # the code of a passing refusal, while it lasts
        self._fleet = fleet
        self._book = book
        self._key = key
        self._remote = remote
        self._pace = pace
        self._pacing = asyncio.Lock()

    async def run(self) -> None:
        """Write an output for every line."""
        # Lines that need an approval give up their place, so that the operator is asked about all of them at once.
        await self._each(self._run_unless_parked)
        if self.awaiting_approval:
            await self._each(self._run_parked)

    async def abandon(self, reason: Failure, owner: str) -> None:
        """Cancel what has not ended. Answers that were already paid for are kept."""

        async def close(line: Line) -> None:
            job = self._fleet.job(self._fleet.job_id(owner, self._idempotency_key(line)))
            try:
                result = await job.cancel()
            except FleetError as error:
                if error.code != "not_found":
                    raise
                result = None
            ended = result and result.state != "cancelled"
            await self._book.write(line, _output(line, result) if result and ended else _unsent(line, reason))

        await self._each(close)

    async def _each(self, work: Callable[[Line], Awaitable[None]]) -> None:
        lines = size = 0
        room = asyncio.Event()

        async def occupy(line: Line) -> None:
            nonlocal lines, size
            await (self._book.write(line, _unsent(line, line.fault)) if line.fault else work(line))
            lines, size = lines - 1, size - line.size
            room.set()

        try:
            async with asyncio.TaskGroup() as tasks:
                async for line in self._book.unanswered():
                    lines, size = lines + 1, size + line.size
                    tasks.create_task(occupy(line))
                    while lines >= WINDOW_LINES or size >= WINDOW_BYTES:
                        room.clear()
                        await room.wait()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _run_unless_parked(self, line: Line) -> None:
        if not await self._run(line, first=True):
            self.awaiting_approval += 1

    async def _run_parked(self, line: Line) -> None:
        await self._run(line, first=False)
        self.awaiting_approval -= 1

    async def _run(self, line: Line, *, first: bool) -> bool:
        job = None
        while True:
            try:
                job = job or await self._submit(line, paced=first)
                self.held_up_by = None
                result = await job.wait(None, approval=first)
                if result.state not in FINAL_STATES:
                    return False
                output = _output(line, result)
            except FleetError as error:
                if error.code in _PASSING:
                    self.held_up_by = error.code
                    await asyncio.sleep(error.retry_after or 1)
                    continue
                output = _unsent(line, Failure(error.code, error.message))
            await self._book.write(line, output)
            return True

    async def _submit(self, line: Line, *, paced: bool) -> AsyncJob:
        if self._pace and paced:
            async with self._pacing:
                await self._pace(line.body)
        return await self._fleet.enqueue(
            line.body,
            kind=line.kind,
            key=self._key,
            idempotency_key=self._idempotency_key(line),
            batch=self.id,
            priority="low",
            remote=self._remote,
        )

    def _idempotency_key(self, line: Line) -> str:
        return f"{self.id}:{line.digest}"


def output_id(line: Line) -> str:
    return f"batch_req_{line.digest}"


def labels_of(line: Line) -> Json:
    """What an output copies from its line."""
    return {"id": output_id(line), "custom_id": line.custom_id} | ({"columns": line.columns} if line.columns else {})


def _unsent(line: Line, error: Failure | None) -> Json:
    return labels_of(line) | {"response": None, "error": error}


def _output(line: Line, result: Result) -> Json:
    status, body = (status_of(result.error.code), {"error": result.error}) if result.error else (200, answer_of(result))
    response = {"status_code": status, "request_id": result.id, "body": body}
    return _unsent(line, result.error) | {"response": response, "fleet": service_of(result)}
