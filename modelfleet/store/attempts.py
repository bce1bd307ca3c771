"""What a worker does to the store: claim an attempt, keep its lease and report on it."""

import os
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import json

from modelfleet.domain.plans import Outcome
from modelfleet.store import keys
from modelfleet.store.connection import Argument, Script, Store, patiently

_CLAIM = Script("claim")
_CLAIM_NEXT = Script("claim_next")
_RENEW = Script("renew")
_STREAM = Script("stream")
_REPORT = Script("report")
_WITHDRAW = Script("withdraw")


@dataclass(frozen=True, slots=True)
class Claim:
    """One delivery of an attempt's message. Every step is safe to repeat, and outlasts an outage of the store."""

    store: Store
    attempt: str
    claimant: str  # unique to this delivery, so that a repeated message finds the attempt taken
    lease: float

    async def peek(self) -> bytes | None:
        """The envelope, unless the attempt is over."""
        job = keys.JOB + self.attempt.partition(".")[0]
        sealed: bytes | None = await patiently(lambda: self.store.call("HGET", job, f"envelope:{self.attempt}"))
        return sealed

    async def take(self) -> bytes | None:
        """Claim a local attempt, and get its envelope."""
        sealed: bytes | None = await self._run(_CLAIM, int(self.lease * 1000))
        return sealed

    async def spend(self, permit: str, digest: str, size: int) -> bool:
        """Claim a cloud attempt. True for one claimant only."""
        return bool(await self._run(_CLAIM, int(self.lease * 1000), permit, digest, size, replicated=True))

    async def stream(self, place: int, sealed: bytes) -> None:
        await self._run(_STREAM, place, sealed)

    async def report(self, outcome: Outcome, artifact: bytes, *, estimated: bool) -> None:
        await self._run(_REPORT, json.encode(outcome), str(outcome.cost), int(estimated), artifact)

    async def withdraw(self) -> None:
        await self._run(_WITHDRAW)

    def _run(self, script: Script, *args: Argument, replicated: bool = False) -> Awaitable[Any]:
        return patiently(lambda: self.store.run(script, self.attempt, self.claimant, *args, replicated=replicated))


class Delivery(NamedTuple):
    message: bytes
    attempt: str = ""  # these three: if it came claimed
    claimant: str = ""
    envelope: bytes | None = None


def new_claimant() -> str:
    return os.urandom(8).hex()


async def claim_next(store: Store, queues: Sequence[str], most: int, lease: float) -> list[Delivery]:
    """Pop and claim in one step. Messages of attempts that are over are dropped."""
    popped = await store.run(_CLAIM_NEXT, int(lease * 1000), *[new_claimant() for _ in range(most)], keys=queues)
    return [
        Delivery(message, attempt.decode(), claimant.decode(), sealed) for message, attempt, claimant, sealed in popped
    ]


async def renew(store: Store, attempts: Iterable[str], lease: float) -> list[str]:
    """Returns the attempts that have lost their lease: cancelled, past their deadline or given to another."""
    return [lost.decode() for lost in await store.run(_RENEW, int(lease * 1000), *attempts)]
