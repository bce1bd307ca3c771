"""`collect`: turns ended jobs into samples, in batches. Every sample counts."""

import asyncio
from collections.abc import Iterator

from msgspec import json
from msgspec.structs import replace

from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.routing_plan import Choice
from modelfleet.store import jobs, vetting_queues
from modelfleet.store.connection import Store
from modelfleet.store.feeds import Feed, wake
from modelfleet.store.record import JobRecord
from modelfleet.store.secrets import Secrets
from modelfleet.tasks.witness import spend_of
from modelfleet.telemetry import tracing
from modelfleet.vetting.samples import Sample

_MOST = 256  # jobs at a time
_CHOICE = json.Decoder(Choice)


async def collect(store: Store, secrets: Secrets, settings: Settings) -> None:
    """A batch closes one window after its first job ended, however late this runs."""
    feed = Feed(store, "collect")
    window = min((route.vetting.collect_window for route in settings.routes.values() if route.vetted), default=0)
    if not (waiting := await feed.pending(_MOST)):
        return
    if len(waiting) < _MOST and (early := waiting[0][1] + window - store.now()) > 0:
        await asyncio.sleep(early)
        waiting = await feed.pending(_MOST)
    full, now = len(waiting) == _MOST, store.now()
    closed = [(ids, min(at, now)) for ids, at in batches(waiting, window) if full or at <= now + 0.002]
    await asyncio.gather(*(_collect_batch(store, secrets, settings, ids, at) for ids, at in closed))
    if full or sum(len(ids) for ids, _ in closed) < len(waiting):
        await wake(store, "collect")


def batches(ended: list[tuple[str, float]], window: float) -> Iterator[tuple[list[str], float]]:
    """Each batch's jobs, and when it closes."""
    start = 0
    for index in range(1, len(ended) + 1):
        if index == len(ended) or ended[index][1] > ended[start][1] + window:
            yield [job for job, _ in ended[start:index]], ended[start][1] + window
            start = index


async def read_record(store: Store, secrets: Secrets, job: str) -> JobRecord | None:
    """None for a job that has expired or been erased."""
    try:
        return await jobs.record(store, secrets, job)
    except FleetError as error:
        if error.code != "not_found":
            raise
    return None


async def _collect_batch(store: Store, secrets: Secrets, settings: Settings, ids: list[str], at: float) -> None:
    records = [record for record in await asyncio.gather(*(read_record(store, secrets, job) for job in ids)) if record]
    by_route: dict[str, dict[str, Sample]] = {}
    for record in records:
        if sample := _sample(record, settings):
            by_route.setdefault(record.job.route, {})[sample.job] = sample
    with tracing.span("collect", links=[record.job.trace for record in records], count=len(ids)):
        span = tracing.traceparent()
        await asyncio.gather(
            Feed(store, "collect").done(set(ids).difference(*by_route.values())),
            *(vetting_queues.add_batch(store, route, samples, at=at, span=span) for route, samples in by_route.items()),
        )


def _sample(record: JobRecord, settings: Settings) -> Sample | None:
    """What a fallback or a triage served says nothing of the primary or of a vetted way."""
    route, served = settings.routes.get(record.job.route), record.standing.model
    if route is None or not route.vetted or record.state != "succeeded" or not record.choice or not record.decision:
        return None
    choice, way = _CHOICE.decode(record.choice), record.decision.way
    offloaded = way is not None and served in way.models
    if not choice.at or way not in (None, choice.way) or not (offloaded or served == route.primary):
        return None
    return Sample(record.job.id, replace(choice, way=way), spend_of(record.outcomes.values()), offloaded)
