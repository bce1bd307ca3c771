"""Keeps a router's copy of every routing plan fresh."""

import asyncio
import time
from dataclasses import dataclass, field

from modelfleet.config.options import JobOptions
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Catalogue
from modelfleet.domain.jobs import Content, Job
from modelfleet.domain.routing_plan import Binding, Choice, RoutingPlan
from modelfleet.store import vetting_plans
from modelfleet.store.connection import Store
from modelfleet.store.secrets import Secrets
from modelfleet.vetting.chooser import Chooser, bindings_of
from modelfleet.vetting.matcher import Matcher

POLL = 0.02  # seconds: no job is routed on a plan that was replaced longer ago


@dataclass
class _Copy:
    chooser: Chooser
    plan: RoutingPlan = field(default_factory=RoutingPlan)
    bindings: dict[str, Binding] = field(default_factory=dict)
    stamp: tuple[str, str] = ("", "")
    templates: int = 0  # read so far


class Serving:
    def __init__(self, store: Store, secrets: Secrets) -> None:
        self._store = store
        self._secrets = secrets
        self._settings: Settings | None = None
        self._catalogue: Catalogue | None = None
        self._copies: dict[str, _Copy] = {}
        self._polled = 0.0
        self._polling = asyncio.Lock()

    async def refresh(self, settings: Settings, catalogue: Catalogue) -> None:
        if settings is not self._settings or catalogue is not self._catalogue:
            self._rebind(settings, catalogue)
        async with self._polling:  # a pass that starts meanwhile waits for the news too
            if self._copies and (started := time.monotonic()) - self._polled >= POLL:
                stamps = await vetting_plans.stamps(self._store)
                for route, copy in self._copies.items():
                    if (stamp := stamps.get(route, ("", ""))) != copy.stamp:
                        await self._read(route, copy, stamp)
                self._polled = started

    def choose(self, job: Job, content: Content, options: JobOptions, now: float) -> Choice:
        """Only single chat answers are vetted: two models' embeddings or scores never stand in for each other."""
        copy = self._copies.get(job.route)
        if copy is None or job.kind != "chat" or job.boundary == "device" or (content.body.get("n") or 1) > 1:
            return Choice()
        return copy.chooser.choose(job.id, content.body, options.label, now)

    def withdraw(self, job: Job, choice: Choice | None) -> None:
        """The job waits for room. Any number may, unless their way has fewer slots than the primary would give."""
        if choice and choice.way and self._settings and (copy := self._copies.get(job.route)):
            slots = [
                self._settings.models[m].concurrency for m in (copy.chooser.route.primary, *choice.way.models) if m
            ]
            if min(slots) == slots[0]:
                copy.chooser.withdraw(job.id, choice)

    def _rebind(self, settings: Settings, catalogue: Catalogue) -> None:
        self._settings, self._catalogue = settings, catalogue
        self._copies = {
            name: self._copies.get(name) or _Copy(Chooser(route))
            for name, route in settings.routes.items()
            if route.vetted
        }
        for name, copy in self._copies.items():
            copy.chooser.route = settings.routes[name]
            copy.bindings = bindings_of(settings, name, catalogue)
            copy.chooser.follow(copy.plan, copy.bindings)

    async def _read(self, route: str, copy: _Copy, stamp: tuple[str, str]) -> None:
        same_edition = stamp[1] == copy.stamp[1]
        copy.plan = await vetting_plans.read_plan(self._store, route)
        templates, copy.templates = await vetting_plans.read_templates(
            self._store, self._secrets.content, route, copy.templates if same_edition else 0
        )
        if not same_edition:
            copy.chooser.matcher = Matcher()
        for template in templates:
            copy.chooser.matcher.add(template)
        copy.stamp = stamp
        copy.chooser.follow(copy.plan, copy.bindings)
