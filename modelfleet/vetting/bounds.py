"""A betting test on the divergence of a mix of classes, which may be looked at after every sample.

A bettor stakes a part b of their wealth on each comparison agreeing. If a class diverges at the rate q, then
(1 - b)^diverged / (1 - q b)^compared is a martingale, and by Ville's inequality it ever reaches 1 / risk with a
chance of at most `risk`. Each class's stake follows its share of the jobs over its number of comparisons, which
weights a comparison by its chance of being picked. The product then depends on the rates through their mix alone.
"""

from collections.abc import Sequence
from math import exp, log, log1p
from typing import NamedTuple

RISK = 0.05
_STAKES = (0.9, 0.65, 0.42, 0.25, 0.12)  # the wealth is split among them, since the best one is not known
_MOST = 0.95


class Stratum(NamedTuple):
    share: float  # of the route's jobs
    compared: float
    diverged: float


def estimate(strata: Sequence[Stratum]) -> float:
    return sum(share * diverged / compared for share, compared, diverged in strata)


def upper_bound(strata: Sequence[Stratum], tolerance: float, risk: float = RISK) -> float:
    """The most that the mix can diverge. It is tightest near `tolerance`, and true everywhere."""
    total = sum(stratum.share for stratum in strata)
    if not total:
        return 0.0
    effective = total / sum(share * share / compared for share, compared, _ in strata)
    lines = [_log_wealth(strata, tolerance, effective * stake / (1 - tolerance * stake)) for stake in _STAKES]
    target = log(len(lines) / risk)
    # The total wealth is convex in the rate, so Newton's steps come down on the bound from above.
    bound = min((target - level) / slope for level, slope in lines)
    for _ in range(4):
        wealths = [(exp(level + slope * bound - target), slope) for level, slope in lines]
        bound -= (sum(wealth for wealth, _ in wealths) - 1) / sum(wealth * slope for wealth, slope in wealths)
    return min(bound, total)


def _log_wealth(strata: Sequence[Stratum], tolerance: float, slope: float) -> tuple[float, float]:
    """A line in the mix's rate that lies under the log of the wealth: its tangent at the tolerance."""
    level, steepest = 0.0, _MOST / (1 - tolerance * _MOST)
    for share, compared, diverged in strata:
        weight = min(slope * share / compared, steepest)
        stake = weight / (1 + tolerance * weight)
        level += diverged * log1p(-stake) - compared * (log1p(-tolerance * stake) + tolerance * weight)
        # Whatever share a class has too few comparisons to carry is taken to be wholly wrong.
        level -= slope * share - weight * compared
    return level, slope
