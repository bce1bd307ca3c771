"""Logs as JSON lines on standard error, made of allow-listed fields only, so that no content can reach them."""

import json
import logging
import os
import sys
import threading
import traceback
from datetime import UTC, datetime

from modelfleet.domain.errors import FleetError

# Ids, names from fleet.toml, stable codes and numbers.
_FIELDS = frozenset(
    {"job", "attempt", "node", "batch", "approval", "permit", "class_id", "task", "queue", "key", "pid"}
    | {"route", "model", "host", "role", "worker", "purpose", "kind", "target", "version", "revision", "port"}
    | {"code", "state", "trigger", "exclusion", "status", "signal"}
    | {"cost", "seconds", "count", "slots", "bytes", "tries"}
)
_MOST_FRAMES = 12
_log = logging.getLogger("modelfleet")
_log.addHandler(logging.NullHandler())


def configure(role: str) -> None:
    """Take over this process's logging and its reports of uncaught errors. MODELFLEET_LOG sets the level."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _log.setLevel(logging.getLevelNamesMapping().get(os.environ.get("MODELFLEET_LOG", "").upper(), logging.INFO))
    sys.excepthook = lambda _type, error, _traceback: failure("uncaught", error)
    threading.excepthook = lambda caught: failure("uncaught", caught.exc_value or caught.exc_type())
    sys.unraisablehook = lambda caught: failure("uncaught", caught.exc_value or caught.exc_type())


def debug(name: str, /, **fields: object) -> None:
    """For what happens to every job."""
    if _log.isEnabledFor(logging.DEBUG):
        _log.debug(name, extra={"fields": fields})


def event(name: str, /, **fields: object) -> None:
    _log.info(name, extra={"fields": fields})


def warning(name: str, /, **fields: object) -> None:
    _log.warning(name, extra={"fields": fields})


def failure(name: str, error: BaseException, /, **fields: object) -> None:
    """Logs the error's type and frames. Its text may quote content, and is left out."""
    _log.error(name, exc_info=error, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line: dict[str, object] = {"time": time, "level": record.levelname.lower(), "process": self._role}
        if record.name == _log.name:
            fields = getattr(record, "fields", {})
            line["event"] = record.msg
            line |= {name: _scalar(value) if name in _FIELDS else "<withheld>" for name, value in fields.items()}
        else:
            line |= {"event": "library", "logger": record.name, "source": f"{record.module}:{record.lineno}"}
            # Only a message that still awaits its arguments is known to be free of them.
            if record.args and isinstance(record.msg, str):
                line["template"] = record.msg.strip()
        if record.exc_info and record.exc_info[1]:
            line |= _described(record.exc_info[1])
        return json.dumps(line)


def _scalar(value: object) -> object:
    return value if isinstance(value, str | int | float | None) else "<withheld>"


def _described(error: BaseException) -> dict[str, object]:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = [
        f"{frame.f_globals.get('__name__')}:{number} {frame.f_code.co_name}"
        for frame, number in traceback.walk_tb(error.__traceback__)
    ]
    described: dict[str, object] = {"error": type(error).__name__, "frames": frames[-_MOST_FRAMES:]}
    if isinstance(error, FleetError):
        described["code"] = error.code
    if cause := error.__cause__ or error.__context__:
        described["cause"] = type(cause).__name__
    return described
