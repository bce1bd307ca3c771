"""The registry's keys: hosts' evidence, qualifications, and what people have decided about models and hosts."""

import asyncio
from collections.abc import Iterable

from msgspec import Struct

from modelfleet.store.connection import Script, Store, pairs
from modelfleet.store.settings import WRITE

_EVIDENCE = "mf:registry:evidence"  # hash, by worker
_QUALIFICATIONS = "mf:registry:qualifications:"  # a hash for each host, by model and category
_CERTIFICATES = "mf:registry:certificates"  # hash, by model
_WEIGHTS = "mf:registry:weights"  # hash, by model and its name at the runtime: the accepted digests
_DEGRADED = "mf:registry:degraded"  # hash, by model and revision: why
_DRAINING = "mf:registry:draining"  # set of hosts
_OUTCOMES = "mf:registry:outcomes"  # hash of counts, by model, role and verdict
_ERRORS = "mf:registry:errors:"  # a hash for each model; see lua/count_errors.lua
_COUNT_ERRORS = Script("count_errors")


class Marks(Struct, frozen=True):
    draining: frozenset[str] = frozenset()
    weights: dict[str, list[str]] = {}
    degraded: dict[str, str] = {}

    def accepted(self, model: str, served_as: str) -> list[str]:
        return self.weights.get(f"{model} {served_as}", [])

    def why_degraded(self, model: str, revision: str | None) -> str | None:
        return self.degraded.get(f"{model} {revision}")


async def marks(store: Store) -> Marks:
    draining, weights, degraded = await asyncio.gather(
        store.call("SMEMBERS", _DRAINING), store.call("HGETALL", _WEIGHTS), store.call("HGETALL", _DEGRADED)
    )
    return Marks(
        frozenset(host.decode() for host in draining),
        {name: digests.decode().split() for name, digests in pairs(weights)},
        {name: reason.decode() for name, reason in pairs(degraded)},
    )


async def set_draining(store: Store, host: str, *, draining: bool) -> None:
    await store.run(WRITE, "SADD" if draining else "SREM", _DRAINING, host)


async def note_first_weights(store: Store, model: str, served_as: str, digest: str) -> None:
    """Listing a model accepts the weights that it has then."""
    await store.run(WRITE, "HSETNX", _WEIGHTS, f"{model} {served_as}", digest)


async def accept_weights(store: Store, model: str, served_as: str, digests: Iterable[str]) -> None:
    await store.run(WRITE, "HSET", _WEIGHTS, f"{model} {served_as}", " ".join(sorted(digests)))


async def degrade(store: Store, model: str, revision: str | None, reason: str) -> None:
    await store.run(WRITE, "HSETNX", _DEGRADED, f"{model} {revision}", reason)


async def restore(store: Store, model: str) -> bool:
    """False if it was not degraded. Its errors are counted afresh."""
    if degraded := [name for name in (await marks(store)).degraded if name.startswith(f"{model} ")]:
        await asyncio.gather(store.call("HDEL", _DEGRADED, *degraded), store.call("DEL", _ERRORS + model))
    return bool(degraded)


async def publish_evidence(store: Store, source: str, evidence: bytes) -> None:
    await store.run(WRITE, "HSET", _EVIDENCE, source, evidence)


async def withdraw_evidence(store: Store, source: str) -> None:
    await store.call("HDEL", _EVIDENCE, source)


async def evidence(store: Store) -> dict[str, bytes]:
    return dict(pairs(await store.call("HGETALL", _EVIDENCE)))


async def save_qualification(store: Store, host: str, model: str, category: str, qualification: bytes) -> None:
    await store.run(WRITE, "HSET", _QUALIFICATIONS + host, f"{model} {category}", qualification)


async def qualifications(store: Store, host: str) -> list[bytes]:
    return list(await store.call("HVALS", _QUALIFICATIONS + host))


async def save_certificate(store: Store, model: str, certificate: bytes) -> None:
    await store.run(WRITE, "HSET", _CERTIFICATES, model, certificate)


async def certificates(store: Store) -> dict[str, bytes]:
    return dict(pairs(await store.call("HGETALL", _CERTIFICATES)))


async def count_outcome(store: Store, model: str, role: str, verdict: str, count: int) -> None:
    await store.run(WRITE, "HINCRBY", _OUTCOMES, f"{model} {role} {verdict}", count)


async def outcomes(store: Store) -> dict[str, dict[str, dict[str, int]]]:
    """Counts by model, role and verdict."""
    counts: dict[str, dict[str, dict[str, int]]] = {}
    for name, count in sorted(pairs(await store.call("HGETALL", _OUTCOMES))):
        model, role, verdict = name.split()
        counts.setdefault(model, {}).setdefault(role, {})[verdict] = int(count)
    return counts


async def count_errors(store: Store, model: str, scope: str, answers: int, errors: int, window: int) -> list[int]:
    """Empty until a window of answers is full. Then: the answers and errors before it, and those in it."""
    return list(await store.run(_COUNT_ERRORS, scope, answers, errors, window, keys=[_ERRORS + model]))
