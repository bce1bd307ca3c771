"""Qualifying a model for a role, and comparing two. Neither activates anything."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec import Struct, json
from msgspec.structs import replace

from modelfleet.registry import suites
from modelfleet.registry.evidence import LIFETIME
from modelfleet.registry.grading import VALIDATOR, Example
from modelfleet.registry.qualification import (
    Qualification,
    expiry,
    fingerprint,
    interval,
    verdict_on,
)
from modelfleet.store import registry
from modelfleet.tasks.bench import Bench, Graded

_ROUTER_LAG = 0.6  # seconds: a little more than a router keeps its evidence


class Comparison(Struct, frozen=True):
    only_right: tuple[int, int]  # for each model: the examples that it got right and the other got wrong
    better: int | None  # which of the two, where that is beyond chance


async def record(bench: Bench, role: str, own: Sequence[Example] | None, graded: Graded) -> tuple[Qualification, bool]:
    """The result of a run, and whether it was kept: missing answers do not undo a result that holds."""
    store, policy = bench.client.store, bench.settings.qualification
    suite = f"{suites.OWN}{fingerprint(own)}" if own else suites.suite_name(role)
    result = Qualification(
        model=bench.name,
        category=role,
        binding=replace(bench.evidence.binding, suite=suite, validator=VALIDATOR),
        verdict=verdict_on(graded.score, policy),
        expires=expiry(policy, store.now()),
        score=graded.score,
    )
    serving = role in bench.evidence.offer.quality or role in bench.model.quality
    kept = not (result.verdict == "inconclusive" and graded.score.failed and (serving or not graded.score.graded))
    if kept:
        # A provider's message may quote an example, so the detail is shown and not stored.
        await registry.save_qualification(store, bench.host, bench.name, role, json.encode(result))
        await _taken_up(bench, result)
    return replace(result, detail=graded.detail), kept


async def _taken_up(bench: Bench, result: Qualification) -> None:
    """Wait until the host offers the result and routers have seen that, so that the very next job is routed by it."""
    role, quality = result.category, result.score.quality if result.score else None
    passed = result.verdict == "qualified"
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LIFETIME):
            while True:
                offer = (await bench.current()).offer
                if (offer.quality.get(role) == quality) if passed else (role in offer.unqualified):
                    break
                await asyncio.sleep(0.1)
    await asyncio.sleep(_ROUTER_LAG)


def compare(first: Graded, second: Graded, confidence: float) -> Comparison:
    """A sign test on the examples where they differ (McNemar's), which uses that both saw the same ones."""
    pairs = list(zip(first.marks, second.marks, strict=True))
    wins, losses = pairs.count((True, False)), pairs.count((False, True))
    low, high = interval(wins, wins + losses, confidence)
    return Comparison((wins, losses), 0 if low > 0.5 else 1 if high < 0.5 else None)
