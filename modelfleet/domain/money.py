"""Exact money, in whole picodollars, so that a price per million tokens is a whole number per token."""

from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import TypeAlias

from msgspec import Struct

Money: TypeAlias = int
DOLLAR: Money = 10**12


def parse_money(text: str, *, per: int = 1) -> Money:
    """Read a decimal amount of USD that pays for `per` units. Raises ValueError rather than round."""
    try:
        amount = Decimal(text)
    except InvalidOperation:
        raise ValueError(f'{text!r} is not an amount of USD; write it like "2.50"') from None
    if not amount.is_finite() or amount < 0 or (amount and abs(amount.adjusted()) > 15):
        raise ValueError(f"{text!r} is out of range for an amount of USD")
    units = Fraction(amount) * DOLLAR / per
    if units.denominator != 1:
        raise ValueError(f"{text!r} has more than {len(str(DOLLAR // per)) - 1} decimal places")
    return units.numerator


def format_money(amount: Money) -> str:
    """USD as an exact decimal string, with at least two places."""
    dollars, rest = divmod(abs(amount), DOLLAR)
    return f"{'-' if amount < 0 else ''}{dollars}.{f'{rest:012d}'.rstrip('0'):0<2}"


class Usage(Struct, frozen=True, array_like=True):
    """Token counts that do not overlap, so that each token is billed once. Reasoning counts as output."""

    input: int = 0
    output: int = 0
    cached_input: int = 0
    cache_write: int = 0
