"""What each way is expected to save and to get wrong in a class, and which one wins at each price of divergence.

Estimates borrow from the route's other classes. They only propose: what is certified rests on plain counts.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import inf, sqrt
from typing import NamedTuple

from modelfleet.vetting.audits import BLOCK
from modelfleet.vetting.evidence import Evidence, Tally
from modelfleet.vetting.samples import Spend, models_in

# What one differing answer is taken to cost, in average jobs of the primary. The most cautious comes first.
PRICES = (*(60 * 0.78**step for step in range(23)), 0.0)
GUARD = 3  # times the tolerance, which a class's own divergence must stay under
_LEAST_SAVING = 2 / BLOCK  # or else audits take most of it
_MOST_BORROWED = 50  # comparisons
_SAVING_BORROWED = 6
_LONE = 1.5
_UNLIKE, _SCEPTICISM = 0.5, 20  # a share of the variance that lies between classes, and its weight in comparisons


@dataclass(frozen=True)
class Scale:
    """How much money and run time each count."""

    cost: float
    duration: float

    def share(self, spend: Spend, primary: Spend) -> float:
        """Of what the primary takes. Money spent in place of a free primary is never a saving."""
        if not primary.cost:
            return 1.0 + bool(spend.cost) if spend.cost or not primary.seconds else spend.seconds / primary.seconds
        time = spend.seconds / primary.seconds if primary.seconds else 1.0
        return (self.cost * spend.cost / primary.cost + self.duration * time) / (self.cost + self.duration)


class Prior(NamedTuple):
    divergence: float
    weight: float  # in comparisons: much where the classes are alike
    saving: float


class Estimate(NamedTuple):
    way: str
    divergence: float
    doubt: float  # its standard deviation
    saving: float  # as a share of what the primary takes in this class
    compared: float


def priors(classes: Iterable[Evidence], scale: Scale) -> dict[str, Prior]:
    by_way: dict[str, list[Tally]] = {}
    for evidence in classes:
        for way, tally in evidence.tallies.items():
            by_way.setdefault(way, []).append(tally)
    return {way: _prior(tallies, scale) for way, tallies in by_way.items()}


def _prior(tallies: list[Tally], scale: Scale) -> Prior:
    """A beta distribution, fitted by its moments. No class counts for more than a few dozen comparisons."""
    weights = [min(tally.compared, 30) for tally in tallies]
    total = sum(weights)
    mean = (sum(w * tally.divergence for w, tally in zip(weights, tallies, strict=True)) + 0.25) / (total + 1)
    spread = sum(w * (tally.divergence - mean) ** 2 for w, tally in zip(weights, tallies, strict=True))
    luck = sum(w / tally.compared for w, tally in zip(weights, tallies, strict=True))
    # Classes are taken to be unlike until they have shown otherwise.
    between = (spread / (mean * (1 - mean)) - luck + _UNLIKE * _SCEPTICISM) / (total - luck + _SCEPTICISM)
    weight = min(1 / max(between, 1 / _MOST_BORROWED) - 1, len(tallies) * 2)
    spend = sum((tally.spend for tally in tallies), Spend())
    return Prior(mean, max(weight, 0.5), 1 - scale.share(spend, sum((tally.primary for tally in tallies), Spend())))


def estimates(evidence: Evidence, known: Mapping[str, Prior], scale: Scale, allowed: Collection[str]) -> list[Estimate]:
    """For every way of the `allowed` models that has been tried anywhere in the route."""
    made = []
    for way, prior in known.items():
        tally, plain = evidence.tallies.get(way) or Tally(), evidence.tallies.get(way.partition("@")[0])
        # A threshold holds back streams, so it must have caught something here.
        idle = "@" in way and not (plain and tally.compared and tally.divergence < plain.divergence)
        if not idle and all(model in allowed for model in models_in(way)):
            weight = tally.compared + prior.weight
            divergence = (tally.diverged + prior.weight * prior.divergence) / weight
            own = tally.compared / (tally.compared + _SAVING_BORROWED)
            saving = own * (1 - scale.share(tally.spend, tally.primary)) + (1 - own) * prior.saving
            doubt = sqrt(divergence * (1 - divergence) / (weight + 1))
            made.append(Estimate(way, divergence, doubt, saving, tally.compared))
    return made


def worthwhile(estimate: Estimate) -> bool:
    return estimate.saving > _LEAST_SAVING


def harm(option: Estimate, doubts: float = 0) -> float:
    """Its divergence less so many doubts. A lone model that differs is more likely wrong than two that agree."""
    return max(option.divergence - doubts * option.doubt, 0) * (1 if "+" in option.way else _LONE)


def least_price(tolerance: float) -> float:
    """What a bolder way must earn for its extra divergence, in the class's own jobs: the tolerance is no target.

    At this price, a free model that only just passes the guard would gain nothing.
    """
    return 1 / (_LONE * GUARD * tolerance)


def picks(options: Iterable[Estimate], worth: float, tolerance: float) -> list[Estimate | None]:
    """The best way at each price, or None for the primary. `worth` is the class's job over the route's average."""
    lines = [(worth * option.saving, harm(option, -0.5), option) for option in options]
    least = worth * least_price(tolerance)
    chosen: list[Estimate | None] = []
    for price in PRICES:
        best, pick = -inf, None
        for saving, divergence, option in lines:
            if saving > price * divergence and (value := saving - max(price, least) * divergence) > best:
                best, pick = value, option
        chosen.append(pick)
    return chosen
