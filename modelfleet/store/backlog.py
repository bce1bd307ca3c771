"""The jobs that wait, counted against the queue that is likely to get them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from modelfleet.config.settings import Settings
from modelfleet.store import activity, keys
from modelfleet.store.connection import Store
from modelfleet.store.record import FLEET_DESK, Standing, read_standing

Cause: TypeAlias = Literal["slot", "model", "budget", "vetting", "router"]
CAUSES: tuple[Cause, ...] = ("slot", "model", "budget", "vetting", "router")
_CAUSE_OF_LANE: dict[str, Cause] = {
    "stalled": "model",
    "budget": "budget",
    "paced": "vetting",
    "intake": "router",
    "ready": "router",
}
_SAMPLE = 200


class Waiting(NamedTuple):
    queue: str
    cause: Cause
    jobs: int
    since: float | None  # when the oldest of those looked at was submitted


def queue_of(settings: Settings, model: str) -> str:
    return f"{'cloud' if settings.models[model].cloud else 'run'}.{model}"


def model_of(queue: str) -> str | None:
    """None for the queues that are not a model's."""
    return queue.partition("@")[0].partition(".")[2] or None


async def waiting(store: Store, settings: Settings) -> list[Waiting]:
    """The work is bounded: a long lane that mixes routes is shared out as a sample of it is."""
    found = []
    for lane in await activity.lanes(store):
        sample = await _sample(store, f"{keys.LANE}{lane.desk}|{lane.name}")
        cause = _CAUSE_OF_LANE.get(lane.name.partition(":")[0], "slot")
        seen = [*sample, lane.front] if lane.front else sample
        queues = {job.id: lane.name if cause == "slot" else _likely_queue(settings, job) for job in seen}
        left, unshared = lane.jobs, len(sample)
        for queue, count in Counter(queues[job.id] for job in sample).items():
            share = round(left * count / unshared)
            since = min(job.created for job in seen if queues[job.id] == queue) / 1000
            found.append(Waiting(queue, cause, share, since))
            left, unshared = left - share, unshared - count
    return found


async def messages(store: Store, queues: Sequence[str]) -> dict[str, int]:
    """Celery's messages that no worker has taken yet."""
    return dict(zip(queues, await asyncio.gather(*(store.call("LLEN", queue) for queue in queues)), strict=True))


async def _sample(store: Store, lane: str) -> list[Standing]:
    ids = await store.call("ZRANDMEMBER", lane, _SAMPLE)
    stored = await asyncio.gather(*(store.call("HGET", keys.JOB.encode() + job, "standing") for job in ids))
    return [read_standing(text) for text in stored if text]


def _likely_queue(settings: Settings, job: Standing) -> str:
    route = settings.routes.get(job.route)
    if route is None:
        return job.desk
    activated = [name for name, model in settings.models.items() if route.role in model.roles]
    first = [route.triage.model] if route.triage else []
    device = job.desk.removeprefix(FLEET_DESK)
    usable = [
        name for name in (*first, *route.named_models, *activated) if not (device and settings.models[name].cloud)
    ]
    return queue_of(settings, usable[0]) + device if usable else job.desk
