"""Users' own validators: `function(text, request)` returns None or True to accept, and False or a reason to refuse."""

import functools
from importlib.metadata import EntryPoint, entry_points

from modelfleet.config.parsing import nearest
from modelfleet.domain.jobs import Json
from modelfleet.telemetry import logs

_GROUP = "modelfleet.validators"


@functools.lru_cache(maxsize=256)
def function_named(name: str) -> EntryPoint:
    """Imports nothing. Raises LookupError."""
    if ":" in name:
        return EntryPoint(name, name, _GROUP)
    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        raise LookupError(f"no validator named {name[:100]!r} is installed{nearest(name, installed.names)}")
    return installed[name]


def refusal_by(name: str, text: str, request: Json) -> str | None:
    """A function that cannot be loaded, raises or returns anything else accepts nothing."""
    try:
        verdict = function_named(name).load()(text, request)
    except (Exception, SystemExit) as error:
        logs.failure("validator_failed", error)
        return f"validator {name} could not run ({type(error).__name__})"
    if verdict is None or verdict is True:
        return None
    return verdict if isinstance(verdict, str) and verdict else f"validator {name} refused the answer"
