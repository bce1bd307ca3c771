"""Amounts, durations and codes, for people to read."""

from decimal import Decimal

from modelfleet.domain.money import DOLLAR, Money

UNKNOWN = "-"


def dollars(amount: Money) -> str:
    """To the cent, or for less than ten cents, to two digits."""
    size = Decimal(abs(amount)) / DOLLAR
    places = max(2, 1 - size.adjusted()) if amount else 2
    whole, _, decimals = f"{size:,.{places}f}".partition(".")
    return f"{'-' if amount < 0 else ''}${whole}.{decimals.rstrip('0'):0<2}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.{int(seconds < 10)}f} s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f} ms"


def words(code: str) -> str:
    return code.replace("_", " ")


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.{int(0 < share < 0.1)}%}"
