"""One look at one job: what its plan calls for next, as a move for the store."""

import asyncio
import random
from collections.abc import Callable
from typing import TypeVar

from msgspec import json
from msgspec.structs import replace

from modelfleet import checks, routing
from modelfleet.adapters import adapter_for
from modelfleet.config.options import JobOptions
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Content, Failure
from modelfleet.domain.money import format_money
from modelfleet.domain.plans import Artifact, Node, Outcome, Plan, Trigger
from modelfleet.domain.routing_plan import Choice
from modelfleet.gate import permits
from modelfleet.gate.notary import Notary
from modelfleet.gate.refusals import Refusal
from modelfleet.registry.live import workload_of
from modelfleet.routing import Due, Progress
from modelfleet.routing.traits import BYTES_PER_TOKEN
from modelfleet.store.moves import Attempt, Ending, Move
from modelfleet.store.record import JobRecord
from modelfleet.store.secrets import Secrets
from modelfleet.tasks import envelope
from modelfleet.tasks.outlook import Outlook, Room
from modelfleet.telemetry import tracing
from modelfleet.telemetry.tracing import Span
from modelfleet.vetting import same_answer

T = TypeVar("T")

_PATIENCE = 2.0  # seconds for which a caller on the line waits for a model to come up
_FIRST_BACKOFF = 0.2  # seconds; doubles with each failure, with jitter
_LONGEST_BACKOFF = 8.0
_LARGE = 64 * 1024  # bytes, from which checks leave the event loop
# Nobody is to blame and nothing was paid for, so a queued job waits instead of failing.
_OUTAGES = frozenset({"provider_unreachable", "rate_limit_exceeded", "no_eligible_provider"})


class Turn:
    def __init__(
        self,
        record: JobRecord,
        options: JobOptions,
        outlook: Outlook,
        room: Room,
        secrets: Secrets,
        notary: Notary,
        now: float,
    ) -> None:
        self.record = record
        self.options = options
        self.outlook = outlook
        self.now = now
        self.move = Move(record.job.id, record.standing.fence)
        self.fields: dict[str, bytes] = {}
        self._room = room
        self._secrets = secrets
        self._notary = notary

    def start_over(self) -> None:
        """Forget a first move that the store turned down."""
        for attempt in self.move.attempts:
            self._room.use(attempt.queue, -1)
        self.record.outcomes.clear()
        self.move, self.fields = Move(self.move.job, self.move.fence), {}

    def refuse(self, failure: Failure, *, may_wait: bool) -> None:
        """Fail the job, or have it wait for a model if that could help and its caller can."""
        job = self.record.job
        if not may_wait or (job.waiting and self.now >= job.created + _PATIENCE):
            self.move.ending = Ending(failure.code, failure.retry_after)
            self.fields["detail"] = self.record.secret.seal(failure.message.encode(), "detail")
            return
        self.move.lane = f"stalled:{self.outlook.epoch}"
        if job.waiting:
            self.look_again(job.created + _PATIENCE)
        self._unbind()

    def _unbind(self) -> bool:
        """Give up the plan and its reservation, unless it has cost something or is under way."""
        standing = self.record.standing
        if standing.bound and standing.cost == "0" and not (standing.attempts or self.move.attempts):
            self.move.unbind, self.fields = list(self.record.outcomes), {}
        return self.move.unbind is not None

    async def follow(self, plan: Plan) -> None:
        """Run the nodes that the router runs itself, until all that is due is for a model, or the path ends."""
        record = self.record
        if (seen := record.standing.streamed) in record.outcomes and record.outcomes[seen].trigger != "ok":
            return self.refuse(Failure("stream_interrupted", self._reasons(seen)), may_wait=False)
        if record.job.route and record.job.route not in self.outlook.settings.routes:
            return self.refuse(Failure("model_not_found", "The job's route has left fleet.toml."), may_wait=False)
        if record.standing.losses and self.outlook.settings.route_of(record.job).on_unknown == "fail":
            for node, outcome in record.outcomes.items():  # a fork's join would otherwise carry on without its branch
                if outcome.trigger == "unknown":
                    return self.refuse(Failure("worker_lost", self._reasons(node)), may_wait=False)
        started = set(record.standing.attempts)
        while True:
            read = {node: outcome for node, outcome in record.outcomes.items() if not outcome.unread}
            progress = routing.progress(plan, read)
            if not progress.due:
                return self._end(progress)
            if not (waiting := [due for due in progress.due if due.node.id not in started]):
                return None
            for due in waiting:
                if due.node.model is None or due.node.id in record.outcomes:
                    await self._conclude(due)
                else:
                    started.add(due.node.id)
                    await self._start(due, progress)
            if self.move.ending:
                return None

    def describe(self, span: Span) -> None:
        if type(span) is not Span and (ending := self.move.ending):
            choice = json.decode(self.record.choice, type=Choice) if self.record.choice else Choice()
            offloaded = choice.way is not None and ending.model in choice.way.models
            cost = format_money(self.record.cost)
            span.set(class_id=choice.class_id, model=ending.model, cost=cost, offloaded=offloaded, code=ending.code)

    def _end(self, progress: Progress) -> None:
        record = self.record
        if progress.answer:
            last = progress.last
            model = last.model if last.step == "answer" else record.artifact(progress.answer).model
            self.move.ending = Ending(model=model, answer=progress.answer, fallback=progress.fallback)
            return
        outcome = record.outcomes[progress.last.id]
        code = outcome.code or "validation_failed"
        may_wait = code in _OUTAGES and not record.job.waiting and record.standing.cost == "0"
        if record.job.waiting and code == "provider_unreachable":
            code = "no_eligible_provider"
        self.refuse(Failure(code, self._reasons(progress.last.id), outcome.retry_after), may_wait=may_wait)

    async def _conclude(self, due: Due) -> None:
        record, node = self.record, due.node
        route, inputs = self.outlook.settings.route_of(record.job), [record.artifact(name) for name in due.inputs]
        called = record.outcomes.get(node.id)
        if node.step == "agree":
            answers = [artifact.proposal.response for artifact in inputs if artifact.proposal]
            agreed = len(answers) == len(inputs) and await self._aside(lambda: same_answer(route, *answers))
            trigger: Trigger = "ok" if agreed else "uncertain"
            artifact = inputs[0] if agreed else Artifact(model=inputs[0].model, reasons=("The answers differ.",))
        else:
            reply, content, ran = record.artifact(node.id) if called else None, record.content(), tuple(record.outcomes)
            trigger, artifact = await self._aside(
                lambda: checks.conclude(node, route, self.options, content, inputs, reply, ran=ran)
            )
        if trigger != "ok" and artifact.model and record.job.purpose == "live":
            self.move.verdicts.append((artifact.model, trigger))
        outcome = replace(called or Outcome(trigger, ended=self.now), trigger=trigger, unread=False)
        self.fields |= record.note(node.id, outcome, artifact)

    async def _start(self, due: Due, progress: Progress) -> None:
        record, job, node = self.record, self.record.job, due.node
        model = self.outlook.settings.models.get(node.model or "")
        queue, in_branch = self._room.queue_for(job, node), node is not progress.last
        up = self.outlook.planner.available(node, self.now, on_trial=job.purpose == "qualification")
        if model is None or model.cloud != node.cloud or not up or queue not in self.outlook.capacity:
            failure = Failure("no_eligible_provider", f"No worker can run {node.model} now. See `modelfleet models`.")
            if in_branch or any("unavailable" in edge.triggers for edge in node.edges):
                return self._fail(node, "unavailable", failure)
            return self.refuse(failure, may_wait=True)
        if record.standing.bound and not routing.covers(node, model, record.traits):
            if not in_branch and self._unbind():
                self.move.lane = "intake"
                return None
            reason = f"The price of {node.model} has risen past what the job reserved."
            return self._fail(node, "unavailable", Failure("budget_exceeded", reason))
        if (resumes := self._backoff(node)) > self.now:
            return self.look_again(resumes)
        if not self._room.has(queue, in_turn=record.standing.bound or record.standing.came_from == queue):
            self.move.lane = queue
            return None
        self._room.use(queue)
        try:
            self.move.attempts.append(await self._attempt(due, queue, self._foreseen(due, progress)))
        except FleetError as error:
            self._room.use(queue, -1)
            if isinstance(error, Refusal):
                self.move.refusals.append((self._attempt_id(node), node.model or "", error.reason))
            trigger: Trigger = "overflow" if error.code == "context_length_exceeded" else "rejected"
            if error.code == "unsupported_parameter" and node.model != self.outlook.settings.route_of(job).primary:
                trigger = "unavailable"  # the request was written for the primary, and another model may take it
            self._fail(node, trigger, Failure(error.code, error.message))
        return None

    def _foreseen(self, due: Due, progress: Progress) -> Ending | None:
        """How the job ends if an attempt succeeds, where that leaves a router nothing to check, count or trace."""
        checked = any(outcome.trigger == "ok" for outcome in self.record.outcomes.values())
        if not due.live or checked or tracing.enabled():
            return None
        return Ending(model=due.node.model, answer=due.node.id, fallback=progress.fallback)

    async def _attempt(self, due: Due, queue: str, ending: Ending | None) -> Attempt:
        """Encode a node's exact bytes, and seal them for a worker."""
        record, job, node, settings = self.record, self.record.job, due.node, self.outlook.settings
        assert node.model
        model, route, content = settings.models[node.model], settings.route_of(job), record.content()
        inputs = [record.artifact(name) for name in due.inputs]
        if self.options.documents or inputs or node.release:
            body = await self._aside(lambda: checks.request_for(node, route, self.options, content, inputs))
        else:
            body = checks.request_for(node, route, self.options, content, inputs)
        if body is not content.body and not routing.covers(node, model, routing.measure(job.kind, Content(body))):
            raise FleetError("context_length_exceeded", f"The request to {node.model} has outgrown what was priced.")
        live = job.stream and due.live
        encoded = adapter_for(model.adapter).encode(model, job.kind, body, max_output=node.max_output, stream=live)
        attempt, pass_ = self._attempt_id(node), None
        if node.cloud:
            path, sent = encoded.path, encoded.body
            pass_ = await permits.issue(
                self._notary, record, settings, attempt=attempt, node=node, path=path, body=sent, now=self.now
            )
        size = record.traits.size if body is content.body else len(encoded.body)
        told = envelope.Envelope(
            node=node.id,
            model=node.model,
            route=job.route,
            kind=job.kind,
            purpose=job.purpose,
            settings=self.outlook.version,
            encoded=encoded,
            secret=record.secret.derive(node.id).secret,
            ceiling=str(node.ceiling),
            prompt_bytes=size,
            live=live,
            answers=node.step == "answer",
            checked=node.check is not None,
            workload=workload_of(job, self.options, settings) if node.step == "answer" else None,
            trace=job.trace,
            pass_=pass_,
        )
        self.fields[f"envelope:{attempt}"] = envelope.seal(
            self._secrets, attempt, told, device=job.boundary == "device"
        )
        rpm, tpm = model.requests_per_minute, model.tokens_per_minute
        # As providers count against their own limits: an estimate of the input, and the whole cap.
        tokens = size // BYTES_PER_TOKEN + node.max_output * record.traits.choices if rpm or tpm else None
        permit = pass_.permit.id if pass_ else None
        return Attempt(attempt, node.id, node.model, queue, told.ceiling, permit, rpm, tpm, tokens, ending)

    def _attempt_id(self, node: Node) -> str:
        return f"{self.move.job}.{self.move.fence}.{node.id}"

    def _backoff(self, node: Node) -> float:
        """When a retry may start. Seeded by the job, so that every router gets the same time."""
        failures = [outcome.ended for outcome in self.record.outcomes.values() if outcome.trigger == "transient"]
        if node.kind != "retry" or not failures:
            return 0.0
        jitter = random.Random(f"{self.move.job} {len(failures)}").uniform(0.5, 1.5)
        return max(failures) + min(_FIRST_BACKOFF * 2.0 ** (len(failures) - 1), _LONGEST_BACKOFF) * jitter

    def _fail(self, node: Node, trigger: Trigger, failure: Failure) -> None:
        outcome = Outcome(trigger, failure.code, ended=self.now)
        self.fields |= self.record.note(node.id, outcome, Artifact(model=node.model, reasons=(failure.message,)))

    def look_again(self, when: float) -> None:
        self.move.timer = min(int(when * 1000) + 1, self.move.timer or 2**62)

    def _reasons(self, node: str) -> str:
        return "; ".join(self.record.artifact(node).reasons) or "The worker died after the call had left."

    async def _aside(self, work: Callable[[], T]) -> T:
        """Users' own functions and large texts can take long, and would hold up leases."""
        route = self.outlook.settings.route_of(self.record.job)
        slow = route.compare or any(validation.function for validation in route.validations(self.options))
        return await asyncio.to_thread(work) if slow or self.record.standing.size > _LARGE else work()
