"""Whether two replies give the same answer."""

import functools
import json
import pkgutil
import re
from collections.abc import Callable
from decimal import Decimal

from modelfleet.checks.reading import answer_in, unfenced
from modelfleet.config.vetting import RouteVetting
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, text_of

_LABEL_WORDS = 4
_LABEL_CHARACTERS = 40
_TAIL = 4000  # characters at a reply's end in which a marker is looked for
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_NUMBER = re.compile(r"[$€£]?([-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?)")
_MARKERS = (
    r"(?is)<answer>(.*?)</answer>",
    r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}",
    r"(?m)^#### *([-+$]?[\d.,]+) *$",
    r'(?i)"(?:final_)?answer"\s*:\s*("(?:[^"\\]|\\.)*"|[^\s,}\[{]+)',
    r"(?i)\banswer(?:\*\*)?(?: is\b:?|:)(?:\*\*)?\s*(.{1,80})\Z",
)


def same_answer(route: RouteVetting, a: Json, b: Json) -> bool:
    """Free text that only a judge could compare counts as different."""
    return compare(route, a, b) is True


def compare(route: RouteVetting, reference: Json, candidate: Json) -> bool | None:
    """None means that both are free text, for a judge. A reply that lacks the answer asked for never matches."""
    calls, other_calls = _tool_calls(reference), _tool_calls(candidate)
    if calls or other_calls:
        return calls == other_calls
    a, b = (_THINKING.sub("", text_of(response)).strip() for response in (reference, candidate))
    if not a or not b:
        return False
    if route.compare:
        function = comparer(route.compare)
        try:
            return bool(function(a, b))
        except Exception:  # it was given a model's text, which may be anything
            return False
    if route.answer:
        first, second = answer_in(a, route.answer), answer_in(b, route.answer)
        return first is not None and second is not None and _value(first) == _value(second)
    first, second = _marked(a), _marked(b)
    value = _value(a if first is None else first)
    if value == _value(b if second is None else second):
        return True
    if first is not None or not isinstance(value, str):
        return False
    return False if len(a) <= _LABEL_CHARACTERS and len(a.split()) <= _LABEL_WORDS else None


@functools.cache
def comparer(name: str) -> Callable[[str, str], object]:
    try:
        function: Callable[[str, str], object] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        raise FleetError("invalid_config", f"compare: {name!r} cannot be imported. Is it on PYTHONPATH?") from None
    return function


def _tool_calls(response: Json) -> list[tuple[str, str]]:
    """In any order, and without their ids."""
    choices = response.get("choices")
    calls = [call.get("function") or {} for call in (choices[0]["message"].get("tool_calls") or ())] if choices else []
    return sorted((str(call.get("name")), repr(_json(call.get("arguments") or "{}") or call)) for call in calls)


def _marked(text: str) -> str | None:
    """The final answer, where one of the usual markers points it out. A JSON reply without one is compared whole."""
    if whole := _json(unfenced(text)):
        fields = json.loads(unfenced(text))
        # Beside its answer, an object may only hold the reasoning that led there.
        if not isinstance(fields, dict) or not re.fullmatch(
            r"((final_)?answer|reasoning|explanation|rationale|steps|thoughts?| )*", " ".join(fields)
        ):
            return None
        answer = fields.get("final_answer", fields.get("answer", whole))
        return None if answer is whole else answer if isinstance(answer, str) else json.dumps(answer)
    return next((found for marker in _MARKERS if (found := answer_in(text[-_TAIL:], marker)) is not None), None)


def _value(text: str) -> object:
    """A JSON value, a number, or a label without its case, spacing and decoration."""
    text = unfenced(text)
    if structure := _json(text):
        return structure
    label = " ".join(text.casefold().replace("\N{MINUS SIGN}", "-").split()).rstrip(".!").strip("*`\"' ")
    if len(label) == 3 and label[0] + label[2] == "()":
        label = label[1]
    label = label.rstrip(".!") or text
    number = _NUMBER.fullmatch(label)
    # Leading zeros mark a code, or digits in another base.
    return Decimal(number[1].replace(",", "")) if number and not re.match(r"0\d", label) else label


def _json(text: object) -> tuple[object] | None:
    """An object or a list in a form that compares by value, wrapped so that an empty one is still true."""
    try:
        if isinstance(text, str) and text.lstrip()[:1] not in ("{", "["):
            return None
        return (_canonical(json.loads(text) if isinstance(text, str) else text),)
    except (ValueError, RecursionError):
        return None


def _canonical(value: object) -> object:
    match value:
        case dict():
            return {key: _canonical(value[key]) for key in sorted(value)}
        case list():
            return [_canonical(item) for item in value]
        case bool():
            return ("bool", value)  # or else true would equal 1
        case float() if value.is_integer():
            return int(value)
    return value
