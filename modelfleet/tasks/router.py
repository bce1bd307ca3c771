"""The router: takes the jobs that can move, binds the new ones to a plan, and moves each along it."""

import asyncio
import time

from msgspec import json

from modelfleet.config.options import read_options
from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import Money
from modelfleet.domain.routing_plan import Choice
from modelfleet.gate import approvals
from modelfleet.gate.notary import Notary
from modelfleet.registry import catalogue
from modelfleet.registry.live import LiveOutcomes, workload_of
from modelfleet.routing import Decision
from modelfleet.store import jobs, ledger, moves
from modelfleet.store.backlog import model_of
from modelfleet.store.connection import Store, is_outage
from modelfleet.store.moves import Binding, Limit
from modelfleet.store.record import JobRecord
from modelfleet.store.secrets import Secrets
from modelfleet.store.settings import PublishedSettings
from modelfleet.tasks.outlook import Outlook, Room
from modelfleet.tasks.serving import Serving
from modelfleet.tasks.turn import Turn
from modelfleet.telemetry import logs, tracing

_JOBS_PER_PASS = 128
_OUTLOOK_AGE = 0.5  # seconds


class Router:
    def __init__(
        self, store: Store, secrets: Secrets, published: PublishedSettings, live: LiveOutcomes, desk: str
    ) -> None:
        self._store = store
        self._secrets = secrets
        self._published = published
        self._desk = desk
        self._notary = Notary(secrets)
        self._serving = Serving(store, secrets)
        self._live = live
        self._outlook: Outlook | None = None
        self._looked = 0.0
        self._arrivals = 0
        self._looking = asyncio.Lock()

    async def look(self, *, age: float = _OUTLOOK_AGE) -> Outlook:
        """The settings and the evidence, at most `age` seconds old."""
        async with self._looking:
            if self._outlook is None or time.monotonic() - self._looked > age:
                settings, version = await self._published.refresh(), self._published.version
                found = await catalogue.load(self._store, settings, self._secrets, self._store.now())
                outlook = Outlook(settings, version, found)
                await moves.set_capacity(self._store, outlook.epoch, outlook.capacity)
                self._outlook, self._looked = outlook, time.monotonic()
            return self._outlook

    async def run_pass(self) -> None:
        outlook = await self.look()
        lease = outlook.settings.limits.lease
        taken = await moves.take(self._store, self._secrets, self._desk, most=_JOBS_PER_PASS, lease=lease)
        if not taken.records:
            return
        # A job is never routed on older settings than it was accepted on, nor without a worker that was ready by then.
        if taken.version != outlook.version or taken.arrivals != self._arrivals:
            outlook = await self.look(age=0)
            self._arrivals = taken.arrivals
        await self._serving.refresh(outlook.settings, outlook.catalogue)
        room = Room(outlook.capacity, taken)
        await asyncio.gather(*[self._route(record, outlook, room) for record in taken.records])

    async def _route(self, record: JobRecord, outlook: Outlook, room: Room) -> None:
        job = record.job
        try:
            with tracing.span("route", parent=job.trace, job=job.id, route=job.route, purpose=job.purpose) as span:
                options = read_options(record.content().options)
                turn = Turn(record, options, outlook, room, self._secrets, self._notary, self._store.now())
                if record.standing.bound and (decision := record.decision) and decision.plan:
                    await turn.follow(decision.plan)
                    moved, _ = await moves.advance(self._store, turn.move, turn.fields)
                    if moved == "moved" and turn.move.ending:
                        if workload := workload_of(job, options, outlook.settings):
                            self._live.add_checks(workload, decision.plan, record.outcomes)
                        turn.describe(span)
                else:
                    await self._bind(turn)
        except Exception as error:
            # Its lease brings the job back once the store or a key is there again. Anything else would only recur.
            if is_outage(error):
                return
            logs.failure("routing_failed", error, job=job.id)
            if not (isinstance(error, FleetError) and error.code == "permission_denied"):
                await jobs.end(self._store, job.id, code="internal_error")

    async def _bind(self, turn: Turn) -> None:
        record, job, settings = turn.record, turn.record.job, turn.outlook.settings
        route, choice = settings.routes.get(job.route), None
        if route and route.vetted and job.purpose == "live":
            choice = self._serving.choose(job, record.content(), turn.options, turn.now)
        scopes = ledger.scopes_of(settings, job.route, record.key, turn.now)
        headroom: Money | None = None
        while True:
            await self._plan(turn, choice, scopes, headroom)
            moved, detail = await moves.advance(self._store, turn.move, turn.fields)
            if moved == "unopened":
                await asyncio.gather(*(ledger.open_budget(self._store, scope) for scope in scopes))
            elif moved == "headroom":
                headroom = int(detail)
            else:
                return
            turn.start_over()

    async def _plan(
        self, turn: Turn, choice: Choice | None, scopes: list[ledger.Scope], headroom: Money | None
    ) -> None:
        record, planner, settings = turn.record, turn.outlook.planner, turn.outlook.settings

        def decide(headroom: Money | None) -> Decision:
            way = choice.way if choice else None
            given = (record.job, record.traits, turn.options, record.key, way, turn.now)
            return planner.decide(*given, headroom=headroom, in_turn=model_of(record.standing.came_from or ""))

        decision = decide(headroom)
        asks = approvals.needed(record.job, record.content(), decision, settings)
        if asks and scopes and headroom is None:  # nobody should approve a plan that cannot be paid for
            decision = decide(await ledger.headroom(self._store, scopes))
            asks = approvals.needed(record.job, record.content(), decision, settings)
        if decision.plan is None:
            assert decision.refusal
            turn.refuse(decision.refusal, may_wait=decision.may_wait)
            if decision.may_wait and decision.needs.max_pressure is not None:  # too restless to be in the epoch
                turn.look_again(turn.now + 2)
        elif asks and not await approvals.review(self._store, record, decision, planner, settings):
            turn.move.approval = True
        else:
            if record.challenges and not asks:
                turn.fields["challenges"], record.challenges = b"", None
            await turn.follow(decision.plan)
            if not (turn.move.attempts or turn.move.ending):
                self._serving.withdraw(record.job, choice)
                turn.fields.clear()  # it waits unbound, and is planned afresh when its turn comes
                return
            limits = [Limit(scope.id, str(scope.budget.limit)) for scope in scopes if decision.plan.dearest]
            turn.move.binding = Binding(str(decision.plan.dearest), limits)
            if choice:
                turn.fields["choice"] = json.encode(choice)
        turn.fields["decision"] = json.encode(decision)
