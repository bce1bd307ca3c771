"""Challenges and the operator's verdicts. Both are fields of their job's hash, so they expire and are erased with it.

The step that binds a job to its plan consumes all its grants.

mf:awaiting   sorted set: "JOB BATCH" of each job that was asked about, by its deadline
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TypeVar

from msgspec import json, structs

from modelfleet.domain.approvals import Approval, Challenge, Verdict
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Job
from modelfleet.store import keys
from modelfleet.store.connection import Script, Store
from modelfleet.store.record import read_standing

T = TypeVar("T")
_AWAITING = "mf:awaiting"
_ASK = Script("approvals_ask")
_DECIDE = Script("approvals_decide")
_PAGE = 200
_FIRST_READ = 1200  # more than a list over HTTP takes
_read_challenges = json.Decoder(tuple[Challenge, ...]).decode


def read_challenges(stored: bytes | None) -> tuple[Challenge, ...]:
    return _read_challenges(stored) if stored else ()


async def ask(store: Store, job: Job, challenges: Sequence[Challenge]) -> bool:
    """Store a job's challenges. True if all are granted."""
    return bool(await store.run(_ASK, job.id, _entry(job.id, job.batch), json.encode(challenges), keys=[_AWAITING]))


async def of_job(store: Store, job_id: str) -> list[Approval]:
    """The approvals that the job's latest plan needs."""
    stored, challenges, verdicts = await store.call("HMGET", keys.JOB + job_id, "standing", "challenges", "verdicts")
    if not challenges:
        return []
    standing, decided = read_standing(stored), json.decode(verdicts or "{}")
    states = {
        None: "lapsed" if standing.final or standing.bound else "pending",
        "granted": "consumed" if standing.bound else "granted",
        "denied": "denied",
    }
    return [
        Approval(*structs.astuple(challenge), states[decided.get(challenge.id)])  # type: ignore[call-arg]
        for challenge in read_challenges(challenges)
    ]


async def pending(store: Store, *, batch: str | None = None) -> AsyncIterator[Approval]:
    """The challenges that wait for a verdict, the first to expire first."""
    async for page in _soonest_pages(store, batch):
        found = await asyncio.gather(*(of_job(store, entry.partition(" ")[0]) for entry in page))
        for entry, approvals in zip(page, found, strict=True):
            if not approvals or any(approval.state == "lapsed" for approval in approvals):  # its job has gone
                await store.call("ZREM", _AWAITING, entry)
            for approval in approvals:
                if approval.state == "pending":
                    yield approval


async def decide(store: Store, name: str, verdict: Verdict) -> list[str]:
    """Decide one challenge, or all that wait in a job or a batch, and return their ids."""
    job_id = name.partition(".")[0]
    if approvals := await of_job(store, job_id):
        entries, only = [_entry(job_id, approvals[0].batch)], "" if name == job_id else name
    else:
        entries, only = await _entries(store, name), ""
    decided: list[str] = []
    for page in _pages(entries):
        replies = await asyncio.gather(*(_decide(store, entry, verdict, only) for entry in page))
        decided += [challenge.decode() for reply in replies for challenge in reply]
    if decided:
        return decided
    if not approvals:
        raise FleetError("not_found", f"No challenge, job or batch named {name[:100]!r} is waiting for approval.")
    if states := {approval.state for approval in approvals if name in (job_id, approval.id)}:
        raise FleetError("conflict", f"{name} is not waiting for a verdict: it is {' and '.join(sorted(states))}.")
    raise FleetError("conflict", f"{name[:100]!r} is not a challenge of this job's current plan. List them again.")


async def _decide(store: Store, entry: str, verdict: Verdict, only: str) -> list[bytes]:
    decided: list[bytes] = await store.run(_DECIDE, entry.partition(" ")[0], entry, verdict, only, keys=[_AWAITING])
    return decided


def _entry(job_id: str, batch: str | None) -> str:
    return f"{job_id} {batch or ''}"


async def _soonest_pages(store: Store, batch: str | None) -> AsyncIterator[list[str]]:
    """Most readers stop early. The rest is read in one go, since verdicts would shift any later offset."""
    first = await _entries(store, batch, last=_FIRST_READ - 1)
    for page in _pages(first):
        yield page
    seen = set(first)
    for page in _pages([entry for entry in await _entries(store, batch) if entry not in seen]):
        yield page


async def _entries(store: Store, batch: str | None, *, last: int = -1) -> list[str]:
    entries = [entry.decode() for entry in await store.call("ZRANGE", _AWAITING, 0, last)]
    return entries if batch is None else [entry for entry in entries if batch and entry.partition(" ")[2] == batch]


def _pages(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _PAGE] for start in range(0, len(items), _PAGE))
