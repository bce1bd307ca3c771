"""The chance of each outcome of a node, learnt from recent attempts. In parts per million."""

from typing import TypeAlias

from modelfleet.domain.evidence import Health
from modelfleet.domain.plans import Trigger
from modelfleet.routing.costs import CERTAIN

Odds: TypeAlias = dict[Trigger, int]

FAULTS: tuple[Trigger, ...] = ("transient", "rate_limited", "unknown", "unavailable", "timeout", "overflow", "rejected")
# Until its own attempts outweigh them, a model counts as having had this many successes and one failure.
_PRIOR_SUCCESSES = 19


def of_call(health: Health) -> Odds:
    counts = {fault: health.triggers.get(fault, 0) for fault in FAULTS}
    counts["transient"] += 1
    total = sum(counts.values()) + health.triggers.get("ok", 0) + _PRIOR_SUCCESSES
    odds = {fault: CERTAIN * count // total for fault, count in counts.items()}
    return odds | {"ok": CERTAIN - sum(odds.values())}


def of_check(health: Health, failure: Trigger) -> Odds:
    """That a check turns down an answer of the model with this health."""
    answers = health.triggers.get("ok", 0) + _PRIOR_SUCCESSES + 1
    chance = min(CERTAIN, CERTAIN * (health.triggers.get(failure, 0) + 1) // answers)
    return {failure: chance, "ok": CERTAIN - chance}


def of_review(reviewer: Health, author: Health) -> Odds:
    odds = of_call(reviewer)
    invalid = odds["ok"] * of_check(author, "invalid")["invalid"] // CERTAIN
    return odds | {"invalid": invalid, "ok": odds["ok"] - invalid}
