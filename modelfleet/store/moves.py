"""What a router does to the store: take the jobs that can move, and move each."""

from typing import Literal, NamedTuple

from msgspec import Struct, json

from modelfleet.store.connection import Script, Store, pairs
from modelfleet.store.record import JobRecord
from modelfleet.store.secrets import Secrets

_TAKE = Script("take")
_ADVANCE = Script("advance")
_CAPACITY = Script("capacity")


class Ending(Struct, omit_defaults=True):
    code: str | None = None  # None is success
    retry_after: float | None = None
    model: str | None = None
    answer: str | None = None
    fallback: bool = False


class Attempt(Struct, omit_defaults=True):
    id: str  # JOB.FENCE.NODE
    node: str
    model: str
    queue: str
    ceiling: str
    permit: str | None = None
    rpm: int | None = None
    tpm: int | None = None
    tokens: int | None = None  # what it counts for against `tpm`
    ending: Ending | None = None  # the job's, if this succeeds; it then needs no further look from a router


class Limit(Struct):
    scope: str
    limit: str


class Binding(Struct):
    """What is reserved, all or nothing, together with the first attempt."""

    amount: str
    budgets: list[Limit]


class Move(Struct, omit_defaults=True):
    job: str
    fence: int
    binding: Binding | None = None
    attempts: list[Attempt] = []
    lane: str | None = None  # where it waits for what could not start
    timer: int | None = None  # when to look at it again, in milliseconds
    approval: bool = False
    unbind: list[str] | None = None  # forget these nodes' outcomes, and release the reservation
    verdicts: list[tuple[str, str]] = []  # models whose answer a check has turned down, each with the trigger
    refusals: list[tuple[str, str, str]] = []  # for the audit log: attempt, model and reason
    ending: Ending | None = None


class Taken(NamedTuple):
    records: list[JobRecord]
    crowded: set[str]  # the queues at which other jobs already wait
    load: dict[str, int]
    version: str  # of the settings
    arrivals: int  # of workers


# `unopened` comes with the scope of a budget that has no record yet, and `headroom` with the most that could fit.
Moved = tuple[Literal["moved", "parked", "stale", "unopened", "headroom"], str]


async def take(store: Store, secrets: Secrets, desk: str, *, most: int, lease: float) -> Taken:
    records, crowded, load, version, arrivals = await store.run(_TAKE, desk, most, int(lease * 1000))
    return Taken(
        [JobRecord(flat, secrets) for flat in records],
        {queue.decode() for queue in crowded},
        {queue: int(count) for queue, count in pairs(load)},
        version.decode(),
        int(arrivals),
    )


async def advance(store: Store, move: Move, fields: dict[str, bytes]) -> Moved:
    reply = await store.run(_ADVANCE, json.encode(move), *[item for field in fields.items() for item in field])
    return reply[0].decode(), reply[-1].decode()


async def set_capacity(store: Store, epoch: str, capacity: dict[str, int]) -> None:
    await store.run(_CAPACITY, epoch, *[item for entry in capacity.items() for item in entry])
