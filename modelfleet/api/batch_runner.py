"""Carries out the stored batches. All that it knows is in the store, so any front can take over from one that died."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import closing, suppress
from functools import partial

from modelfleet.api.admission import pace
from modelfleet.api.endpoints import Front
from modelfleet.api.replies import encode
from modelfleet.client.batches.lines import Line, LineReader
from modelfleet.client.batches.running import Batch
from modelfleet.config.keys import KeySettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import ADMINISTRATOR, Failure, Json
from modelfleet.store import api_keys
from modelfleet.store.batches import Order, Status, is_done
from modelfleet.store.files import CHUNK, File
from modelfleet.telemetry import logs

MOST_LINES = 500_000
_BATCHES_PER_KEY = 4  # at a time on one front, which bounds its memory
_TICK = 0.25
_OPEN = ("validating", "in_progress", "cancelling")
_STOPS: dict[Status, Failure] = {
    "cancelled": Failure("batch_cancelled", "The batch was cancelled before this line had an answer"),
    "expired": Failure("batch_expired", "The batch's completion window ended before this line had an answer"),
}


async def run_batches(front: Front) -> None:
    runner = secrets.token_hex(8)
    running: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        while True:
            front.batches_changed.clear()
            running = {batch_id: task for batch_id, task in running.items() if not task.done()}
            with suppress(FleetError):  # the store is away, and the next turn tries again
                ahead: Counter[bytes] = Counter()
                for batch_id, queue in await front.batches.open():
                    ahead[queue] += 1
                    if batch_id not in running and ahead[queue] <= _BATCHES_PER_KEY:
                        running[batch_id] = tasks.create_task(_try_to_run(front, batch_id, runner))
            with suppress(TimeoutError):
                await asyncio.wait_for(front.batches_changed.wait(), 1)


async def _try_to_run(front: Front, batch_id: str, runner: str) -> None:
    try:
        if batch := await front.batches.find(batch_id):
            await _Run(front, batch.order, runner, (await front.fleet.settings()).limits.lease).to_its_end()
        else:
            await front.batches.forget(batch_id)
    except _Interrupted:
        pass
    except Exception as error:
        logs.failure("batch_interrupted", error, batch=batch_id)


class _Interrupted(Exception):
    """This run may not go on, as when another runner holds the batch. A later one starts from what is stored."""


class _Run:
    def __init__(self, front: Front, order: Order, runner: str, lease: float) -> None:
        self._fleet = front.fleet
        self._batches = front.batches
        self._order = order
        self._runner = runner
        self._lease = lease
        self._answers: list[tuple[int, bytes]] = []
        self._errors: list[tuple[int, bytes]] = []
        self._unstored = 0
        self._total = 0
        self._key: KeySettings | None = None

    async def to_its_end(self) -> None:
        order, store = self._order, self._fleet.store
        key = self._key = await api_keys.named(store, order.owner)
        # Its files are sealed for the whole fleet, so no line of it can be a `device` job.
        batch = Batch(self._fleet, order.id, self, key=key, remote=True, pace=partial(pace, store, key))
        try:
            if ending := await self._stop() or await self._holding(self._run(batch), stoppable=True):
                await self._holding(self._abandon(batch, ending), stoppable=False)
        except FleetError as error:
            if error.code not in ("request_too_large", "invalid_request", "not_found"):
                raise
            await self._end("failed", error=error.message)
        else:
            await self._end(ending or "completed", total=self._total)

    async def unanswered(self) -> AsyncIterator[Line]:
        await self._store_outputs()
        done = await self._batches.done(self._order.id)
        with closing(LineReader(url=self._order.endpoint)) as reader:
            async for number, text in self._texts():
                line = reader.json(number, text.decode(errors="surrogateescape"))
                if not is_done(done, line.index):
                    yield line

    async def write(self, line: Line, output: Json) -> None:
        text = encode(output) + b"\n"
        (self._errors if output["error"] else self._answers).append((line.index, text))
        self._unstored += len(text)
        if self._unstored >= CHUNK:
            await self._store_outputs()

    async def _run(self, batch: Batch) -> None:
        await self._count()
        await self._batches.move(batch.id, ("validating",), "in_progress", total=self._total)
        await batch.run()

    async def _abandon(self, batch: Batch, ending: Status) -> None:
        await self._count()
        await batch.abandon(_STOPS[ending], self._order.owner)

    async def _holding(self, work: Coroutine[None, None, None], *, stoppable: bool) -> Status | None:
        """Keep the lease while work goes on. Returns how the batch is to end, if that cut the work short."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=_TICK))[0]:
                if (ending := await self._stop()) and stoppable:
                    return ending
            task.result()
            return None
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _stop(self) -> Status | None:
        status, owner = await self._store_outputs(), self._order.owner
        if owner != ADMINISTRATOR and await api_keys.named(self._fleet.store, owner) != self._key:
            raise _Interrupted  # revoked or replaced: the next run reads it anew
        if status == "cancelling" or (owner != ADMINISTRATOR and self._key is None):
            return "cancelled"
        return "expired" if self._fleet.store.now() >= self._order.expires_at + 1 else None

    async def _store_outputs(self) -> str:
        answers, errors = self._answers, self._errors
        self._answers, self._errors, self._unstored = [], [], 0
        if status := await self._batches.hold(self._order, self._runner, self._lease, answers, errors):
            return status
        raise _Interrupted

    async def _end(self, status: Status, **fields: str | int) -> None:
        await self._store_outputs()
        order, files, now = self._order, self._batches.files, int(self._fleet.store.now())
        limits = (await self._fleet.settings()).limits
        for file_id, name in ((order.output_file, "output"), (order.error_file, "error")):
            if size := await files.size(file_id):
                expires = now + order.output_lifetime
                file = File(file_id, order.owner, f"{order.id}_{name}.jsonl", "batch_output", size, now, expires)
                await files.keep(file, retention=limits.deadline + limits.file_retention)
        await self._batches.move(order.id, _OPEN, status, **fields)
        logs.event("batch_ended", batch=order.id, key=order.owner, status=status, count=self._total)

    async def _count(self) -> None:
        self._total = 0
        async for _ in self._texts():
            self._total += 1
            if self._total > MOST_LINES:
                raise FleetError("request_too_large", f"The file has more than {MOST_LINES:,} lines. Split it")
        if not self._total:
            raise FleetError("invalid_request", "The file has only blank lines")

    async def _texts(self) -> AsyncIterator[tuple[int, bytes]]:
        """The input's lines that are not blank, with their numbers."""
        number = 0
        begun: list[bytes] = []
        async for chunk in self._batches.files.read(self._order.source):
            *texts, rest = chunk.split(b"\n")
            if texts:
                texts[0], begun = b"".join([*begun, texts[0]]), []
            begun.append(rest)
            for place, text in enumerate(texts, number + 1):
                if text.strip():
                    yield place, text
            number += len(texts)
        if (last := b"".join(begun)).strip():
            yield number + 1, last
