"""The OpenTelemetry side of `tracing`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter, SpanExportResult
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from modelfleet.domain.errors import FleetError
from modelfleet.telemetry.tracing import Span

_OWN = (
    *("job", "route", "node", "step", "attempt", "host", "purpose", "boundary", "state", "trigger"),
    *("cost", "count", "class_id", "offloaded"),
)
ATTRIBUTES = {name: f"modelfleet.{name}" for name in _OWN} | {
    "kind": "gen_ai.operation.name",
    "adapter": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "max_output": "gen_ai.request.max_tokens",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "code": "error.type",
}
_OPERATIONS: dict[object, str] = {"embedding": "embeddings"}
_CELERY_ATTRIBUTES = {"celery.action", "celery.task_name", "celery.state", "celery.hostname", "messaging.message.id"}
_EXPORTED = {*ATTRIBUTES.values(), *_CELERY_ATTRIBUTES}
_W3C = TraceContextTextMapPropagator()


def start(role: str, *, export: bool) -> "Tracer | None":
    provider = trace.get_tracer_provider()
    if isinstance(provider, TracerProvider):
        return Tracer(provider)
    if not export:
        return None
    named = "OTEL_SERVICE_NAME" in os.environ or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    service = {} if named else {"service.name": f"modelfleet-{role}"}
    provider = TracerProvider(resource=Resource.create({"modelfleet.role": role, **service}))
    provider.add_span_processor(BatchSpanProcessor(_Scrubbed(_exporter())))
    if role not in ("producer", "front"):
        from opentelemetry.instrumentation.celery import CeleryInstrumentor

        CeleryInstrumentor().instrument(tracer_provider=provider)  # type: ignore[no-untyped-call]
    return Tracer(provider)


def _exporter() -> SpanExporter:
    if os.environ.get("OTEL_TRACES_EXPORTER") == "console":
        return ConsoleSpanExporter()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


class Tracer:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("modelfleet")

    @contextmanager
    def span(
        self, name: str, parent: str | None, links: Iterable[str | None], attributes: dict[str, object]
    ) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name,
            context=_context(parent) if parent else None,
            links=[trace.Link(trace.get_current_span(_context(link)).get_span_context()) for link in links if link],
            record_exception=False,
            set_status_on_exception=False,
        ) as started:
            span = _Recorded(started)
            span.set(**attributes)
            try:
                yield span
            except Exception as error:
                span.set(code=error.code if isinstance(error, FleetError) else type(error).__name__)
                raise

    def traceparent(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    def flush(self) -> None:
        self._provider.force_flush(timeout_millis=3000)


def _context(traceparent: str) -> Context:
    return _W3C.extract({"traceparent": traceparent})


class _Recorded(Span):
    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def set(self, **attributes: object) -> None:
        for name, value in attributes.items():
            if name in ATTRIBUTES and isinstance(value, str | int | float):
                self._span.set_attribute(ATTRIBUTES[name], _OPERATIONS.get(value, value) if name == "kind" else value)
        if attributes.get("code"):
            self._span.set_status(trace.StatusCode.ERROR)


class _Scrubbed(SpanExporter):
    """Celery's instrumentation records the text of exceptions, which may quote content. Nothing of it is exported."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_scrubbed(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _scrubbed(span: ReadableSpan) -> ReadableSpan:
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes={name: value for name, value in (span.attributes or {}).items() if name in _EXPORTED},
        links=span.links,
        kind=span.kind,
        status=trace.Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
