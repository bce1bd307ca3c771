"""The state of the whole fleet at one moment, for `status`, the status page and the metrics. Holds no content."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

from msgspec import Struct

from modelfleet.client import AsyncClient
from modelfleet.config.settings import Settings
from modelfleet.domain.approvals import Approval
from modelfleet.domain.evidence import Candidate
from modelfleet.domain.money import Money
from modelfleet.domain.plans import Trigger
from modelfleet.probes.devices import Device
from modelfleet.registry import catalogue
from modelfleet.registry.evidence import HostEvidence
from modelfleet.store import activity, approvals, backlog, ledger, presence
from modelfleet.store.connection import Store
from modelfleet.store.record import Standing
from modelfleet.tasks import reports
from modelfleet.vetting.report import RouteReport

T = TypeVar("T")
_MOST_LISTED = 12
_ANSWERED: tuple[Trigger, ...] = ("ok", "invalid", "uncertain")


class ModelView(Struct, frozen=True):
    name: str
    runtime: str
    exclusion: str | None  # why no worker can run it now
    slots: int
    running: int
    waiting: dict[backlog.Cause, int]
    oldest: float  # seconds since the longest waiting job was submitted
    seconds: float | None  # mean run time
    failing: float | None  # the share of recent attempts that gave no answer


class HostView(Struct, frozen=True):
    name: str
    roles: dict[str, int]  # its live workers, counted
    models: dict[str, str]  # `ready`, or the code that excludes it here
    pressure: float | None
    devices: tuple[Device, ...]
    draining: bool


class RouteView(Struct, frozen=True):
    name: str
    serves: str  # who answers where vetting has decided nothing else
    boundary: str
    jobs: dict[str, int]  # by final state
    spent: Money
    vetting: RouteReport | None


class BudgetView(Struct, frozen=True):
    route: str | None  # None is the fleet's
    per: str
    limit: Money
    spent: Money
    held: Money


class Overview(Struct, frozen=True):
    time: float
    jobs: dict[str, int]  # by state
    models: list[ModelView]
    hosts: list[HostView]
    routes: list[RouteView]
    budgets: list[BudgetView]
    spending: list[ledger.Spend]
    counts: dict[tuple[str, ...], int]  # see `activity.counts`

    @property
    def spent(self) -> Money:
        return sum(row.cost for row in self.spending)

    @property
    def vetted(self) -> list[RouteReport]:
        return [route.vetting for route in self.routes if route.vetting]

    @property
    def saved(self) -> Money:
        return sum(report.totals.saved for report in self.vetted)

    @property
    def baseline(self) -> Money:
        """What the vetted routes' jobs would have cost on their primaries."""
        return sum(report.totals.baseline for report in self.vetted)

    @property
    def savings(self) -> list[tuple[int, Money]]:
        """By the start of each period."""
        by_start = Counter[int]()
        for report in self.vetted:
            by_start.update(dict(report.savings))
        return sorted(by_start.items())


async def overview(fleet: AsyncClient) -> Overview:
    store, settings = fleet.store, await fleet.settings()
    now = store.now()
    counts, spending, workers, evidence, known, waiting = await asyncio.gather(
        activity.counts(store),
        ledger.spending(store),
        presence.reports(store),
        catalogue.hosts(store, fleet.secrets, now),
        catalogue.load(store, settings, fleet.secrets, now),
        backlog.waiting(store, settings),
    )
    vetted = {report.route: report for report in await reports.overview(store, settings)}
    load = await activity.load(store)
    unclaimed = await backlog.messages(store, list(load))
    waiting += [backlog.Waiting(queue, "slot", count, None) for queue, count in unclaimed.items()]
    running = Counter[str | None]()
    for queue, count in load.items():
        running[backlog.model_of(queue)] += max(0, count - unclaimed[queue])
    jobs = Counter(dict.fromkeys(("queued", "awaiting_approval", "running", "succeeded", "failed", "cancelled"), 0))
    for name, count in counts.items():
        if name[0] in ("state", "jobs"):
            jobs[name[-1]] += count
    return Overview(
        time=now,
        jobs=dict(jobs),
        models=[_model(settings, one, waiting, running[name], now) for name, one in known.candidates.items()],
        hosts=_hosts(workers, [one for one, _ in evidence], now),
        routes=[_route(name, settings, counts, spending, vetted.get(name)) for name in settings.routes],
        budgets=await _budgets(store, settings, now),
        spending=spending,
        counts=counts,
    )


async def pending_approvals(store: Store) -> list[Approval]:
    return await _first(approvals.pending(store))


async def recent_jobs(store: Store) -> list[Standing]:
    """The latest that callers sent: those that have ended, and a few that have not."""
    unfinished = await _first(activity.jobs(store, ended=False), _MOST_LISTED // 4)
    ended = await _first(activity.jobs(store, ended=True), 200)
    live = {job.id: job for job in [*unfinished, *ended] if job.purpose == "live"}
    return list(live.values())[:_MOST_LISTED]


async def _first(items: AsyncIterator[T], most: int = _MOST_LISTED) -> list[T]:
    found = []
    async for item in items:
        found.append(item)
        if len(found) == most:
            break
    return found


def _model(
    settings: Settings, candidate: Candidate, waiting: Sequence[backlog.Waiting], running: int, now: float
) -> ModelView:
    model, health = settings.models[candidate.model], candidate.health
    own = [entry for entry in waiting if backlog.model_of(entry.queue) == candidate.model]
    slots = sum(offer.slots for offer in candidate.offers if not offer.exclusion)
    barred = next((offer.exclusion for offer in candidate.offers if offer.exclusion), "no_worker")
    attempts = sum(health.triggers.values())
    answered = sum(health.triggers.get(trigger, 0) for trigger in _ANSWERED)
    return ModelView(
        name=candidate.model,
        runtime=model.runtime,
        exclusion=health.exclusion if slots else barred,
        slots=min(slots, model.concurrency) if model.cloud else slots,
        running=running,
        waiting={cause: sum(entry.jobs for entry in own if entry.cause == cause) for cause in backlog.CAUSES},
        oldest=max([0.0, *(now - entry.since for entry in own if entry.since)]),
        seconds=health.seconds,
        failing=1 - answered / attempts if attempts else None,
    )


def _hosts(workers: Sequence[presence.Report], evidence: Sequence[HostEvidence], now: float) -> list[HostView]:
    """A host that has fallen silent stays in view, with no workers, until its evidence is forgotten."""
    views = []
    for name in sorted({worker.host for worker in workers} | {one.host for one in evidence}):
        current = [one for one in evidence if one.host == name and one.expires > now]
        offers = {model: found.offer for one in current for model, found in one.models.items()}
        pressures = [offer.pressure for offer in offers.values() if offer.pressure is not None]
        views.append(
            HostView(
                name=name,
                roles=dict(Counter(worker.role for worker in workers if worker.host == name)),
                models={model: offer.exclusion or "ready" for model, offer in offers.items()},
                pressure=max(pressures, default=None),
                devices=next((one.readings.devices for one in current if one.readings.devices), ()),
                draining=any(one.draining for one in current),
            )
        )
    return views


def _route(
    name: str,
    settings: Settings,
    counts: dict[tuple[str, ...], int],
    spending: Sequence[ledger.Spend],
    vetting: RouteReport | None,
) -> RouteView:
    route = settings.routes[name]
    serves = ", ".join(route.consult.models) if route.consult else route.primary or f"any {route.role} model"
    return RouteView(
        name=name,
        serves=f"{route.triage.model}, then {serves}" if route.triage else serves,
        boundary=route.boundary,
        jobs={state: counts.get(("jobs", name, state), 0) for state in ("succeeded", "failed", "cancelled")},
        spent=sum(row.cost for row in spending if row.route == name),
        vetting=vetting,
    )


async def _budgets(store: Store, settings: Settings, now: float) -> list[BudgetView]:
    views = []
    for name, budget in [(None, settings.budget), *((name, route.budget) for name, route in settings.routes.items())]:
        if budget:
            balance = await ledger.balance(
                store, ledger.scope_of("route" if name else "fleet", name or "", budget, now)
            )
            views.append(BudgetView(name, budget.per, budget.limit, balance.spent, balance.held))
    return views
