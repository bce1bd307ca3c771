"""Reading a request's JSON, within the limit on nesting."""

import re
from typing import Any

import msgspec

from modelfleet.domain.errors import FleetError

_decode = msgspec.json.Decoder().decode
_SLIPS = {
    rb"NaN|-?Infinity": "JSON has no NaN or Infinity. Write null",
    rb"'|None|True|False": "this is Python's notation. Write it with json.dumps",
    rb"[\n\r\t]": "a line break or a tab inside a text must be escaped",
    rb"\x1f\x8b": "it is compressed",
}
_HALF_AT_END = re.compile(rb'\\u[dD][89abAB]\w\w.*"')


def decode_json(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except RecursionError:
        reason = "it is nested too deeply"
    except UnicodeError:
        reason = "it is not UTF-8 text"
    except msgspec.DecodeError as error:
        reason = _cause(
            text.encode() if isinstance(text, str) else text, str(error).removeprefix("JSON is malformed: ")
        )
    raise FleetError("invalid_json", f"Not readable as JSON: {reason}")


def _cause(text: bytes, reason: str) -> str:
    """The decoder's reason, unless it is one of the slips that it words obscurely."""
    if place := re.fullmatch(r"(?:invalid character|object keys must be strings) \(byte (\d+)\)", reason):
        at = int(place[1])
        for slip, cause in _SLIPS.items():
            if re.match(slip, text[at : at + 10]):
                return f"{cause} (byte {at})"
    if "surrogate" in reason or ("truncated" in reason and _HALF_AT_END.search(text[-12:])):
        return "a text holds half of a character, such as an emoji that was cut in two"
    return reason if text.strip() else "it is empty"


def check_nesting(value: Any, most: int) -> None:
    """Refuse what recursive readers further on could not follow."""
    level = [value]
    for _ in range(most):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, (dict, list, tuple))
        ]
        if not level:
            return
    raise FleetError("invalid_request", f"The request is nested deeper than {most} levels (`limits.nesting`)")
