"""Spans. They cost nothing, and OpenTelemetry is not even imported, unless `OTEL_*` asks for them."""

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modelfleet.telemetry.otel import Tracer

_ASKING = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")


class Span:
    def set(self, **attributes: object) -> None:
        """Attributes that `otel.ATTRIBUTES` does not list are dropped."""


_OFF = nullcontext(Span())
_tracer: "Tracer | None" = None


def configure(role: str) -> None:
    """Call once in each process, after any fork. A `producer` joins its application's own tracing, if there is one."""
    global _tracer
    off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    if _tracer or off:
        return
    asked = any(os.environ.get(name) for name in _ASKING)
    if asked or (role == "producer" and "opentelemetry.sdk.trace" in sys.modules):
        from modelfleet.telemetry.otel import start

        _tracer = start(role, export=asked)


def enabled() -> bool:
    return _tracer is not None


def span(
    name: str, *, parent: str | None = None, links: Iterable[str | None] = (), **attributes: object
) -> AbstractContextManager[Span]:
    """A span under the W3C traceparent `parent`, or else under the current span. `links` are traceparents too."""
    return _tracer.span(name, parent, links, attributes) if _tracer else _OFF


def traceparent() -> str | None:
    """The current span, to be stored with a job."""
    return _tracer.traceparent() if _tracer else None


def flush() -> None:
    """Export what is still buffered, for a process that will exit without running its exit handlers."""
    if _tracer:
        _tracer.flush()
