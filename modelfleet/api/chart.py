"""The geometry of the chart of money saved."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from msgspec import Struct

from modelfleet.domain.money import DOLLAR, Money

_HOUR = 3600
_DAY = 24 * _HOUR
_TICKS = (60, 120, 300, 600, 1800, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 2 * _DAY, 7 * _DAY)  # seconds
_MOST_TICKS = 6


class Chart(Struct, frozen=True):
    """Positions are percentages of the plot, from its top left."""

    points: list[tuple[float, float]]
    zero: float
    amounts: list[tuple[float, Money]]
    times: list[tuple[float, str]]


def running_total(periods: Sequence[tuple[float, Money]], total: Money, now: float) -> Chart | None:
    """`periods` holds each one's start and amount, in order. `total` may include earlier ones, no longer kept."""
    if not periods:
        return None
    start = periods[0][0]
    span = max(now - start, 1)
    sums = list(accumulate((amount for _, amount in periods), initial=total - sum(amount for _, amount in periods)))
    step = _round_step(max(*sums, 0) - min(*sums, 0))
    low, high = min(*sums, 0) // step, max(-(-max(sums) // step), 1)

    def height(amount: Money) -> float:
        return round(100 * (high - amount / step) / (high - low), 2)

    # A period lasts until the next, or an hour at most. The line is level where nothing happened.
    starts = [*(began for began, _ in periods), now]
    corners = [
        corner
        for (began, following), (before, after) in zip(pairwise(starts), pairwise(sums), strict=True)
        for corner in ((began, before), (min(began + _HOUR, following), after))
    ]
    points = [(round(100 * (at - start) / span, 2), height(amount)) for at, amount in [*corners, (now, total)]]
    tick = next((length for length in _TICKS if span / length <= _MOST_TICKS), _TICKS[-1])
    clock = "%d %b" if tick >= _DAY else "%a %H:%M" if span > _DAY / 2 else "%H:%M"
    times = [
        (round(100 * (at - start) / span, 2), f"{datetime.fromtimestamp(at, UTC):{clock}}")
        for at in range(math.ceil(start / tick) * tick, int(start + span) + 1, tick)
    ]
    amounts = [(height(mark * step), mark * step) for mark in range(low, high + 1)]
    return Chart(list(dict.fromkeys(points)), height(0), amounts, times)


def _round_step(spread: Money) -> Money:
    """1, 2 or 5 times a power of ten, such that about four steps cover the spread."""
    least = max((spread or DOLLAR) // 4, 1)
    power: int = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
