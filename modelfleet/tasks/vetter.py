"""One route's learner, kept in step with the store."""

import asyncio
import os
import time
from collections.abc import Coroutine
from random import Random
from typing import Any, Self

from modelfleet.client import AsyncClient
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import Catalogue
from modelfleet.domain.routing_plan import RoutingPlan
from modelfleet.store import vetting_plans, vetting_queues, vetting_state
from modelfleet.store.vetting_state import Changes, Lease, Version
from modelfleet.tasks.collect import read_record
from modelfleet.tasks.witness import Case, FleetWitness
from modelfleet.telemetry import logs, tracing
from modelfleet.vetting.chooser import bindings_of
from modelfleet.vetting.comparison import examine
from modelfleet.vetting.learner import Learner
from modelfleet.vetting.prompts import Prompt
from modelfleet.vetting.samples import Order, Sample, Spend

_MOST = 500  # samples in one analysis
_REST = 3  # times as long as it took to plan, so that planning takes a small part of a core
_RESEAL = 3600  # seconds, so that templates outlive the key that first sealed them


class Vetter:
    """Once it is `broken`, what it holds may differ from the store, and it must be loaded again."""

    def __init__(self, client: AsyncClient, lease: Lease, learner: Learner) -> None:
        self.broken = False
        self._client, self._store, self._lease, self._learner = client, client.store, lease, learner
        self._route = learner.name
        self._tasks: set[asyncio.Task[None]] = set()
        self._saving = asyncio.Lock()
        self._save_due = False
        self._rested = self._resealed = 0.0
        self._plan: RoutingPlan | None = None
        self._version = learner.state.version
        self._edition = ""
        self._matcher, self._sealed = learner.discovery.matcher, 0

    @classmethod
    async def load(cls, client: AsyncClient, lease: Lease, settings: Settings, route: str) -> Self:
        store = client.store
        state, classes = await vetting_state.read_state(store, route), await vetting_state.read_classes(store, route)
        templates, _ = await vetting_plans.read_templates(store, client.secrets.content, route)
        return cls(client, lease, Learner(settings, route, Random(), state, classes, templates))

    def resume(self) -> None:
        for order in self._learner.state.pending.values():
            self._start(self._compare(order))

    def close(self) -> None:
        self.broken = True
        for task in self._tasks:
            task.cancel()

    async def follow(self, settings: Settings, catalogue: Catalogue) -> None:
        controls = await vetting_state.read_controls(self._store, self._route)
        changed = self._learner.rebind(settings, bindings_of(settings, self._route, catalogue), controls)
        if changed or time.monotonic() > self._resealed + _RESEAL:
            await self._save()
        elif pace := self._learner.pace():
            (changes := Changes(self._route)).pace(pace)
            await self._lease.save(changes)

    async def analyse(self) -> None:
        """Count the samples that wait, start the comparisons that they call for, and publish the plan."""
        learner = self._learner
        await asyncio.sleep(self._rested - time.monotonic())
        trigger, samples = await vetting_queues.take(self._store, self._route, _MOST)
        if not samples:
            return
        with tracing.span("analyse", parent=trigger.span or None, route=self._route, count=len(samples)):
            wanted = [sample for sample in samples if learner.discovery.wants(sample.choice.class_id)]
            prompts = dict(zip([s.job for s in wanted], await asyncio.gather(*map(self._prompt, wanted)), strict=True))
            # No other save may come between counting the samples and taking them off their queue.
            async with self._saving:
                orders = learner.admit((sample, prompts.get(sample.job)) for sample in samples)
                learner.state.batches += trigger.batches
                learner.state.analyses += 1
                await self._write(taken=len(samples))
            for order in orders:
                self._start(self._compare(order))
        if len(samples) == _MOST:
            await vetting_queues.add_batch(self._store, self._route, {}, at=0, span=trigger.span)

    async def _prompt(self, sample: Sample) -> Prompt | None:
        case = await self._case(sample)
        return Prompt(case.content.body) if case else None

    async def _case(self, sample: Sample) -> Case | None:
        record = await read_record(self._store, self._client.secrets, sample.job)
        try:
            return Case.of(record) if record else None
        except FleetError:  # its key has been retired
            return None

    async def _compare(self, order: Order) -> None:
        learner, comparison, spent = self._learner, None, Spend()
        if case := await self._case(order.sample):
            witness = FleetWitness(self._client, learner.settings, case)
            try:
                comparison = await examine(learner.route, order.models, witness)
            except Exception as error:
                if isinstance(error, FleetError) and error.code == "store_unavailable":
                    raise
                logs.failure("comparison_failed", error, route=self._route, job=order.sample.job)
                code = error.code if isinstance(error, FleetError) else "internal_error"
                witness.troubles = dict.fromkeys(order.models, code)
            spent, troubles = witness.spent, learner.state.troubles
            for model in (learner.route.primary or "", *(comparison.trials if comparison else ())):
                troubles.pop(model, None)
            troubles |= witness.troubles
        learner.record(order, comparison, spent, self._store.now())
        if not self._save_due:
            self._save_due = True
            await asyncio.sleep(max(self._rested - time.monotonic(), 0.005))
            await self._save()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                if not self.broken:
                    logs.failure("vetting_interrupted", error, route=self._route)
                self.close()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)

    async def _save(self) -> None:
        async with self._saving:
            await self._write(taken=0)

    async def _write(self, *, taken: int) -> None:
        learner, now, changes, started = self._learner, self._store.now(), Changes(self._route), time.monotonic()
        self._save_due = False
        plan = learner.plan(now)
        changes.state(learner.state, {name: learner.classes.get(name) for name in learner.touched}, taken=taken)
        learner.touched.clear()
        changes.pace(learner.pace())
        if self._add_templates(changes) or plan != self._plan:
            changes.plan(plan, self._edition)
        if plan.version != self._version:
            changes.version(Version(plan.version, now, learner.state.ways))
            logs.event("routing_plan_published", route=self._route, version=plan.version, count=len(plan.classes))
        self._plan, self._version = plan, plan.version
        self._rested = time.monotonic() + min(_REST * (time.monotonic() - started), 1)
        if self.broken or not await self._lease.save(changes):
            raise FleetError("not_ready", "Another worker has taken over vetting.")

    def _add_templates(self, changes: Changes) -> bool:
        matcher = self._learner.discovery.matcher
        afresh = matcher is not self._matcher or not self._edition or time.monotonic() > self._resealed + _RESEAL
        if afresh:
            self._matcher, self._sealed = matcher, 0
            self._edition, self._resealed = os.urandom(6).hex(), time.monotonic()
        elif len(matcher.templates) == self._sealed:
            return False
        keyring, new = self._client.secrets.content, list(matcher.templates.values())[self._sealed :]
        changes.templates((vetting_plans.seal_template(keyring, self._route, each) for each in new), afresh=afresh)
        self._sealed = len(matcher.templates)
        return True
