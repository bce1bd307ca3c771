"""`/metrics`. The figures are read from the store, so any front reports the whole fleet."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from modelfleet.api.endpoints import Call, endpoint
from modelfleet.domain.jobs import FINAL_STATES
from modelfleet.domain.money import DOLLAR
from modelfleet.store.feeds import Feed
from modelfleet.tasks.overview import Overview, overview

# As in report.lua.
_BUCKETS = ("0.01", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "60", "120", "300", "inf")
_Rows = Iterable[tuple[Sequence[str], float | None]]


@endpoint("GET", "/metrics", access="administrator")
async def metrics(call: Call) -> Response:
    """The fleet's metrics, in Prometheus's text format."""
    seen, notices = await asyncio.gather(overview(call.fleet), Feed(call.fleet.store, "notify").size())
    return Response(generate_latest(_Fleet(seen, notices)), media_type="text/plain; version=0.0.4")


routes = [metrics]


class _Fleet(Collector):
    def __init__(self, seen: Overview, notices: int) -> None:
        self._seen = seen
        self._notices = notices

    def collect(self) -> Iterator[Metric]:
        for part in (_queues, _work, _money, _vetting, _hosts):
            yield from part(self._seen)
        yield _gauge("notices_pending", "Notices that no backend has accepted yet.", "", [((), self._notices)])


def _queues(seen: Overview) -> Iterator[Metric]:
    depths = (((model.name, cause), jobs) for model in seen.models for cause, jobs in model.waiting.items())
    yield _gauge("queue_depth", "Jobs that wait, by their likely model.", "model waiting_for", depths)
    for name, text, values in (
        ("queue_age_seconds", "The age of the oldest job that waits.", [model.oldest for model in seen.models]),
        ("model_running", "Attempts under way.", [model.running for model in seen.models]),
        ("model_slots", "Attempts that can run at once.", [model.slots for model in seen.models]),
        ("model_up", "1 if a worker can run the model now.", [not model.exclusion for model in seen.models]),
    ):
        yield _gauge(name, text, "model", zip(([model.name] for model in seen.models), values, strict=True))


def _work(seen: Overview) -> Iterator[Metric]:
    def counted(kind: str) -> dict[tuple[str, ...], int]:
        return {name[1:]: count for name, count in seen.counts.items() if name[0] == kind}

    unfinished = (((state,), count) for state, count in seen.jobs.items() if state not in FINAL_STATES)
    ended = (((route.name, state), count) for route in seen.routes for state, count in route.jobs.items())
    yield _gauge("jobs_unfinished", "Jobs that have not ended.", "state", unfinished)
    yield _gauge("backlog_bytes", "The size of those jobs.", "", [((), seen.counts.get(("bytes",), 0))])
    yield _counter("jobs_ended", "Jobs that have ended.", "route state", ended)
    yield _counter("job_errors", "Jobs that did not succeed.", "route code", counted("errors").items())
    yield _counter("attempts", "Calls to models.", "model outcome", counted("attempts").items())
    latency = HistogramMetricFamily("modelfleet_attempt_seconds", "How long calls took.", labels=["model"])
    for model in seen.models:
        totals = accumulate(seen.counts.get(("latency", model.name, bucket), 0) for bucket in _BUCKETS)
        buckets = [(bucket.replace("inf", "+Inf"), total) for bucket, total in zip(_BUCKETS, totals, strict=True)]
        latency.add_metric([model.name], buckets, seen.counts.get(("milliseconds", model.name), 0) / 1000)
    yield latency


def _money(seen: Overview) -> Iterator[Metric]:
    spent, tokens = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for row in seen.spending:
        spent[row.route, row.model, row.purpose] += row.cost
        tokens[row.model, "input"] += row.usage.input + row.usage.cached_input + row.usage.cache_write
        tokens[row.model, "output"] += row.usage.output
    yield _counter("spent_usd", "Money spent.", "route model purpose", ((k, v / DOLLAR) for k, v in spent.items()))
    yield _counter("tokens", "Tokens used.", "model direction", tokens.items())
    for part in ("limit", "spent", "held"):
        amounts = (((budget.route or "",), getattr(budget, part) / DOLLAR) for budget in seen.budgets)
        yield _gauge(f"budget_{part}_usd", "In the current period. The fleet's budget has no route.", "route", amounts)


def _vetting(seen: Overview) -> Iterator[Metric]:
    for name, text, values in (
        ("saved_usd", "Against the primary, after what vetting cost.", [r.totals.saved / DOLLAR for r in seen.vetted]),
        ("tolerance_ratio", "The share of answers that may differ.", [r.tolerance for r in seen.vetted]),
        ("divergence_ratio", "The share that differ from the primary's.", [r.divergence for r in seen.vetted]),
        ("divergence_bound_ratio", "Its statistical upper bound.", [r.bound for r in seen.vetted]),
    ):
        yield _gauge(name, text, "route", zip(([report.route] for report in seen.vetted), values, strict=True))
    offloaded = (((report.route,), report.totals.offloaded) for report in seen.vetted)
    states = Counter((report.route, one.state) for report in seen.vetted for one in report.classes)
    yield _counter("jobs_offloaded", "Jobs that secondaries answered.", "route", offloaded)
    yield _gauge("classes", "Of a route's busiest classes.", "route state", states.items())


def _hosts(seen: Overview) -> Iterator[Metric]:
    workers = (((host.name, role), count) for host in seen.hosts for role, count in host.roles.items())
    pressures = (((host.name,), host.pressure) for host in seen.hosts)
    devices = [((host.name, device.name), device) for host in seen.hosts for device in host.devices]
    yield _gauge("workers", "Live workers.", "host role", workers)
    yield _gauge("host_pressure_ratio", "How hard pressed a host is, from 0 to 1.", "host", pressures)
    yield _gauge("device_load_ratio", "Of a host's CPUs or a GPU.", "host device", ((k, d.load) for k, d in devices))
    yield _gauge("device_free_bytes", "Free memory.", "host device", ((k, d.memory_free) for k, d in devices))


def _gauge(name: str, text: str, labels: str, rows: _Rows) -> Metric:
    return _filled(GaugeMetricFamily(f"modelfleet_{name}", text, labels=labels.split()), rows)


def _counter(name: str, text: str, labels: str, rows: _Rows) -> Metric:
    return _filled(CounterMetricFamily(f"modelfleet_{name}", text, labels=labels.split()), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: _Rows) -> Metric:
    """What is unknown has no sample."""
    for labels, value in rows:
        if value is not None:
            family.add_metric(labels, value)
    return family
