"""Reading what a model wrote."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from modelfleet.context.finding import plain

_FENCED = re.compile(r"```(?i:json)?(.*)```", re.DOTALL)
_EMPHASIS = re.compile(r"(?<![\w*)])\*{1,3}(?=[^\s*])|(?<=[^\s*])\*{1,3}(?![\w*(])")  # but not the stars of 2*3
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "`")


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[1] if fenced else text).strip()


def json_in(text: str, *, decimals: Callable[[str], object] = float) -> Any:
    """The JSON value that is the whole text, in a code fence or not. UNSET if there is none."""
    try:
        return msgspec.json.Decoder(float_hook=decimals).decode(unfenced(text))
    except (ValueError, RecursionError):
        return msgspec.UNSET


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def normal(text: str) -> str:
    """Alike for texts that differ only in letter case, spacing, emphasis, quotation marks or a final stop."""
    words = _EMPHASIS.sub("", plain(text)).translate(_TYPOGRAPHY).casefold().split()
    return " ".join(words).strip("\"' ").rstrip(".!,;\"' ")


def answer_in(text: str, pattern: str | None) -> str | None:
    """The part of a text that its route's `answer` pattern names."""
    if pattern is None:
        return text
    matches = list(re.finditer(pattern, text))
    return matches[-1][min(1, matches[-1].re.groups)] if matches else None


def clipped(text: str) -> str:
    return text if len(text) <= 160 else f"{text[:157]}..."
