"""What is going on in the fleet, for those who watch it. Holds no content."""

import asyncio
import math
from collections.abc import AsyncIterator
from typing import NamedTuple

from modelfleet.store import keys
from modelfleet.store.connection import Script, Store, pairs
from modelfleet.store.record import FLEET_DESK, Standing, read_standing

_PAGE = 200
_FIND = Script("find")


class Lane(NamedTuple):
    desk: str
    name: str  # `ready`, `intake`, a model's queue, `stalled:EPOCH` or `budget:SCOPE`
    jobs: int
    front: Standing | None  # the job whose turn is next


async def counts(store: Store) -> dict[tuple[str, ...], int]:
    """Gauges: (state, STATE) and (bytes,), of the jobs that have not ended.

    Counters: (jobs, ROUTE, STATE), (errors, ROUTE, CODE), (attempts, MODEL, TRIGGER), (milliseconds, MODEL) and
    (latency, MODEL, SECONDS), the attempts that took at most that long and longer than the bucket before.
    """
    return {tuple(name.split("|")): int(count) for name, count in pairs(await store.call("HGETALL", keys.COUNTS))}


async def load(store: Store) -> dict[str, int]:
    """The attempts that are published or running, by queue."""
    return {queue: int(count) for queue, count in pairs(await store.call("HGETALL", keys.LOAD))}


async def lanes(store: Store) -> list[Lane]:
    """The backlog."""
    found = []
    for desk in [FLEET_DESK, *sorted(map(bytes.decode, await store.call("SMEMBERS", keys.DESKS)))]:
        for name in sorted(map(bytes.decode, await store.call("SMEMBERS", keys.LANES + desk))):
            key = f"{keys.LANE}{desk}|{name}"
            jobs, front = await asyncio.gather(store.call("ZCARD", key), store.call("ZRANGE", key, 0, 0))
            found.append(Lane(desk, name, jobs, next(iter(await _standings(store, front)), None)))
    return found


async def jobs(store: Store, *, ended: bool, state: str = "", route: str = "") -> AsyncIterator[Standing]:
    """The jobs that have ended, or those that have not.

    The latest come first, but for those that run or await approval: they lie at the far end of a backlog.
    """
    order = "" if state in ("running", "awaiting_approval") else "REV"
    left = (await counts(store)).get(("state", state), 0) if state and not ended else math.inf
    start, seen = 0, set[str]()  # ranks shift as jobs come and go
    while len(seen) < left:
        page = (keys.ENDED if ended else keys.DEADLINES, start, start + _PAGE - 1, order)
        looked_at, found = await store.run(_FIND, *page, state, route)
        for standing in map(read_standing, found):
            if standing.id not in seen:
                seen.add(standing.id)
                yield standing
        if looked_at < _PAGE:
            return
        start += _PAGE


async def _standings(store: Store, ids: list[bytes]) -> list[Standing]:
    stored = await asyncio.gather(*(store.call("HGET", keys.JOB.encode() + job, "standing") for job in ids))
    return [read_standing(text) for text in stored if text]
