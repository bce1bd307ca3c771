"""One route's vetting: samples go in, and comparisons to make and routing plans come out."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from random import Random

from msgspec.structs import replace

from modelfleet.config.settings import Settings
from modelfleet.domain.routing_plan import Assignment, Binding, Controls, RoutingPlan, Template
from modelfleet.vetting import bounds
from modelfleet.vetting.comparison import reachable
from modelfleet.vetting.discovery import Discovery, Found
from modelfleet.vetting.estimates import PRICES, Prior, Scale, estimates, priors
from modelfleet.vetting.evidence import Evidence, Mean
from modelfleet.vetting.pace import pace_of
from modelfleet.vetting.planning import Outlook, Planner
from modelfleet.vetting.prompts import Prompt
from modelfleet.vetting.samples import Comparison, Order, Sample, Spend, models_in, way_named
from modelfleet.vetting.sampling import Sampler
from modelfleet.vetting.state import RouteState

REMEMBERED = 4096  # jobs that can still move to a class that is found later
_MEMORY = 150  # disagreements at the tolerance: a tally keeps about as many comparisons as would show so many
_AFTER_A_SLIP = 20  # comparisons that an outdated record still counts for
# A class that loses so much of its latest traffic to a new one is a catch-all, whose record says nothing of the rest.
_UPHEAVAL, _LATEST = 0.2, 50
_REDRAWN = 300  # classes whose outlook is drawn again in one analysis although their evidence is the same


@dataclass
class _Trace:
    sample: Sample
    class_id: str
    comparison: Comparison | None = None


class Learner:
    def __init__(
        self,
        settings: Settings,
        name: str,
        random: Random,
        state: RouteState | None = None,
        classes: dict[str, Evidence] | None = None,
        templates: Iterable[Template] = (),
    ) -> None:
        self.name = name
        self.state = state or RouteState()
        self.classes = classes or {}
        self.discovery = Discovery(templates)
        self.controls = Controls()
        self.touched: set[str] = set()  # classes that have changed or gone since the caller last cleared this
        self._random = random
        self._now = 0.0
        self._traces: dict[str, _Trace] = {}
        self._priors: dict[str, Prior] = {}
        self._outlooks: dict[str, Outlook] = {}
        self._stale: set[str] = set()
        self._shares: dict[str, float] = {}
        self._configure(settings)

    def rebind(self, settings: Settings, bindings: dict[str, Binding], controls: Controls) -> bool:
        """Evidence holds for the exact models that gave it, so a change starts it afresh. True if there is news."""
        known = self.state.bindings
        changed = {model for model in known if model not in bindings or not known[model].covers(bindings[model])}
        if changed:
            everything = self.route.primary in changed or settings.routes[self.name].primary not in known
            for name, evidence in self.classes.items():
                evidence.forget(set(known) if everything else changed)
                evidence.quarantined = {m: t for m, t in evidence.quarantined.items() if m not in changed}
                self.touched.add(name)
            self.state.pending.clear()
        self.state.bindings = bindings | {model: known[model] for model in known.keys() - changed}
        news = known != self.state.bindings or controls != self.controls or settings is not self.settings
        if news:
            self.controls, self.state.controls = controls, controls.serial
            self._configure(settings)
        return news

    def admit(self, samples: Iterable[tuple[Sample, Prompt | None]]) -> list[Order]:
        """Count some jobs, each with its prompt if discovery wants it, and say which to compare."""
        offered: dict[str, _Trace] = {}
        for sample, prompt in samples:
            class_id, found = self.discovery.see(sample.job, prompt) if prompt else (sample.choice.class_id, None)
            offered[sample.job] = self._count(sample, class_id or "")
            if found:
                offered |= {trace.sample.job: trace for trace in self._split(found)}
        self._evict()
        self.state.classes = len(self.classes)
        self._survey()
        sampler = Sampler(self.route, self.state, self._shares, self._planner(), self._random)
        orders = []
        for trace in offered.values():
            if (name := trace.class_id) and name in self.classes:
                outlook = self._outlooks.get(name) or self._draw(name, trace.sample.choice.at)
                if order := sampler.order(trace.sample, name, outlook, self._allowed(name, trace.sample.choice.at)):
                    orders.append(order)
        return orders

    def record(self, order: Order, comparison: Comparison | None, spent: Spend, now: float) -> None:
        """A comparison has ended, with or without a result. What it `spent` counts either way."""
        wanted = self.state.pending.pop(order.sample.job, None)
        trace = self._traces.get(order.sample.job) or _Trace(order.sample, order.class_id)
        evidence = self._evidence(trace.class_id)
        for account in (self.state.account, evidence.account):
            account.vetting += spent
        self.state.save(Spend() - spent, now)
        if comparison is None or not wanted:
            return
        # What was under way when a model was quarantined belongs to its old record, and would spoil its new trial.
        barred = {model for model, until in evidence.quarantined.items() if order.sample.choice.at < until}
        trials = {way: trial for way, trial in comparison.trials.items() if barred.isdisjoint(models_in(way))}
        if not trials:
            return
        comparison = replace(comparison, trials=trials)
        trace.comparison = comparison
        if order.sample.choice.way:
            evidence.primary.add(comparison.primary)
        for model, spend in comparison.secondaries.items():
            self.state.replays.setdefault(model, Mean()).add(spend)
        self._score_picks(trace.class_id, comparison)
        evidence.add(comparison, order.sample.choice.size, _MEMORY / self.route.tolerance)
        self._watch(trace.class_id, comparison, order.sample, now)
        self._stale.add(trace.class_id)

    def plan(self, now: float) -> RoutingPlan:
        state, controls = self.state, self.controls
        self._now = now
        self._survey()
        state.certified = self._planner().plan(state.certified)
        ways = {name: way for name, (way, _) in state.certified.ways.items()}
        if controls.rollback is not None:
            ways = {name: way for name, way in controls.held.items() if self._may_hold(name, way)}
        pins = {name: way for name, way in controls.pins.items() if not self._banned(name, way)}
        ways = {name: way for name, way in (ways | pins).items() if way}
        if ways != state.ways:
            state.ways, state.version = ways, state.version + 1
        classes, portion = {}, state.certified.portion if controls.rollback is None else 1.0
        for name, way in ways.items():
            evidence = self.classes.get(name) or Evidence()
            classes[name] = Assignment(
                way_named(way), *evidence.vetted_sizes, evidence.watch.audited, name in pins, portion
            )
        return RoutingPlan(state.version, classes, state.bindings)

    def pace(self) -> int | None:
        """None where a batch would gain nothing by waiting."""
        if self.route.mode != "active" or not self._usable or self.controls.rollback is not None:
            return None
        return pace_of(self.state, self._shares, self.route.vetting)

    def _configure(self, settings: Settings) -> None:
        self.settings, self.route = settings, settings.routes[self.name]
        weights = self.route.weights
        self._scale = Scale(weights.cost, weights.duration) if weights else Scale(1, 0)
        self._usable = [model for model in self.route.secondaries if reachable(settings, self.route, model)]
        self._outlooks.clear()
        self._stale = {name for name, evidence in self.classes.items() if evidence.tallies}
        self._priors = {}

    def _evidence(self, name: str) -> Evidence:
        self.touched.add(name)
        return self.classes.get(name) or self.classes.setdefault(name, Evidence())

    def _count(self, sample: Sample, name: str) -> _Trace:
        evidence = self._evidence(name)
        evidence.seen = self._now = sample.choice.at
        baseline = sample.spend
        if sample.choice.way:
            baseline = (evidence.primary if evidence.primary.count else self.state.primary).spend
        else:
            evidence.primary.add(sample.spend)
        self.state.primary.add(baseline)
        for account in (self.state.account, evidence.account):
            account.book(sample, baseline)
        self.state.save(baseline - sample.spend, sample.choice.at)
        self.state.mix.add(name)
        trace = self._traces[sample.job] = _Trace(sample, name)
        if len(self._traces) > REMEMBERED:
            del self._traces[next(iter(self._traces))]
        return trace

    def _split(self, found: Found) -> list[_Trace]:
        """Move a new class's earlier jobs into it. Returns those that may yet be compared."""
        name, uncompared = found.template.id, []
        child, parent = self._evidence(name), self._evidence(found.parent or "")
        latest = [job for job, trace in islice(reversed(self._traces.items()), 200) if trace.class_id == found.parent]
        for trace in filter(None, map(self._traces.get, found.jobs)):
            if trace.class_id != (found.parent or ""):
                continue
            self.state.mix.move(trace.class_id, name)
            self._stale.update((trace.class_id, name))
            trace.class_id = name
            if not trace.sample.choice.way:
                parent.account.book(trace.sample, trace.sample.spend, -1)
                child.account.book(trace.sample, trace.sample.spend)
                parent.primary.remove(trace.sample.spend)
                child.primary.add(trace.sample.spend)
            if trace.comparison:
                parent.remove(trace.comparison)
                child.add(trace.comparison, trace.sample.choice.size, _MEMORY / self.route.tolerance)
            elif not trace.sample.choice.way and trace.sample.job not in self.state.pending:
                uncompared.append(trace)
        if len(found.jobs.intersection(latest[:_LATEST])) > len(latest[:_LATEST]) * _UPHEAVAL:
            parent.forget(self.state.bindings)
        return uncompared

    def _evict(self) -> None:
        """Past the limit, the tenth of the classes that were seen longest ago make room."""
        limit = self.route.vetting.max_classes
        if (over := len(self.classes.keys() - {""}) - limit if len(self.classes) > limit else 0) > 0:
            gone = set(nsmallest(over + limit // 10, self.classes.keys() - {""}, key=self._standing))
            for name in gone:
                del self.classes[name]
                self._outlooks.pop(name, None)
                self.state.mix.counts.pop(name, None)
            self.discovery.forget(gone)
            self.touched |= gone

    def _standing(self, name: str) -> tuple[bool, float]:
        return name in self.state.ways, self.classes[name].seen

    def _banned(self, name: str, way: str) -> bool:
        return any(model in models_in(way) and where in ("", name) for model, where in self.controls.bans)

    def _allowed(self, name: str, now: float) -> list[str]:
        until = self.classes[name].quarantined
        return [m for m in self._usable if until.get(m, 0) <= now and not self._banned(name, m)]

    def _may_hold(self, name: str, way: str) -> bool:
        """An earlier version's way is still taken back when it fails its audits, or its models change."""
        evidence = self.classes.get(name)
        if evidence is None or evidence.watch.suspended or way not in evidence.tallies:
            return False
        return set(models_in(way)) <= set(self._allowed(name, self._now))

    def _survey(self) -> None:
        self._shares = self.state.mix.shares()
        if self._stale:
            self._priors = priors(self.classes.values(), self._scale)
            oldest = [name for name, _ in zip(self._outlooks, range(_REDRAWN), strict=False)]
            for name in self._stale.union(oldest) & self.classes.keys():
                self._draw(name, self._now)
            self._stale.clear()

    def _draw(self, name: str, now: float) -> Outlook:
        evidence = self.classes[name]
        options = estimates(evidence, self._priors, self._scale, self._allowed(name, now))
        worth = self._scale.share(evidence.primary.spend, self.state.primary.spend) if evidence.primary.count else 1
        self._outlooks.pop(name, None)
        self._outlooks[name] = Outlook(evidence, options, max(worth, 1e-6), self.route.tolerance)
        return self._outlooks[name]

    def _planner(self) -> Planner:
        # Each secondary is another chance of a lucky run, so they share the risk.
        risk = bounds.RISK / max(len(self.route.secondaries), 1)
        return Planner(self._outlooks, self._shares, self.route.tolerance, risk, in_part=self.state.mix.unsettled)

    def _score_picks(self, name: str, comparison: Comparison) -> None:
        """Decide first, then test: each price's pick is scored on a comparison that had no part in it."""
        evidence, outlook = self.classes[name], self._outlooks.get(name)
        if outlook and outlook.fit:
            evidence.fresh = evidence.fresh or [(0, 0)] * len(PRICES)
            for rank, pick in enumerate(outlook.picks):
                if pick is None or pick.way in comparison.trials:
                    compared, diverged = evidence.fresh[rank]
                    evidence.fresh[rank] = compared + 1, diverged + bool(pick and comparison.trials[pick.way].diverged)

    def _watch(self, name: str, comparison: Comparison, sample: Sample, now: float) -> None:
        evidence, tolerance = self.classes[name], self.route.tolerance
        watch = evidence.watch
        way = watch.suspended or self.state.ways.get(name)
        if way is None or way not in comparison.trials or self.controls.pins.get(name):
            return
        tally, diverged = evidence.tallies[way], comparison.trials[way].diverged
        if not watch.suspended:
            if watch.audit(way, diverged, sample.choice.at, tally.divergence, tolerance) == "slipped":
                for other in evidence.tallies.values():
                    other.fade(_AFTER_A_SLIP)
        elif watch.retry(diverged, tolerance) == "quarantined":
            evidence.forget(models_in(way))
            evidence.quarantined |= dict.fromkeys(models_in(way), now + self.route.vetting.quarantine)
