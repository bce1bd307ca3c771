"""Reading a request's JSON, within the limit on nesting."""

from typing import Any

import msgspec

from modelfleet.domain.errors import FleetError

_decode = msgspec.json.Decoder().decode


def decode_json(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except RecursionError:
        reason = "it is nested too deeply"
    except UnicodeError:
        reason = "it is not UTF-8 text"
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ")
    raise FleetError("invalid_json", f"Not readable as JSON: {reason}")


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
