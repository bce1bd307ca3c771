"""Gets one prompt's answers from the fleet. Replays, audits and judges' calls are jobs like any other."""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from modelfleet.client import AsyncClient
from modelfleet.config.keys import KeySettings
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import FINAL_STATES, Content, Json, Purpose
from modelfleet.domain.plans import Outcome
from modelfleet.domain.privacy import Boundary
from modelfleet.store.record import JobRecord
from modelfleet.vetting.comparison import Answer, judge_for, judging_request, reachable, verdict
from modelfleet.vetting.prompts import Prompt
from modelfleet.vetting.samples import Spend

_QUEUE_TIME = 600  # seconds that a job may wait for its model, on top of the time that it may run
_CALLERS_OWN = ("deadline", "priority", "notify")  # options that concern the caller, and not the answer
_NOT_FOR_JUDGES = ("documents", "validate")


@dataclass(frozen=True)
class Case:
    """A request, and the terms that hold for every job made from it."""

    name: str  # unique, so that a job that was submitted before a crash is found again
    route: str
    content: Content
    boundary: Boundary = "cloud"
    key: KeySettings | None = None
    record: JobRecord | None = None  # the live job, whose answers are not asked for again

    @classmethod
    def of(cls, record: JobRecord) -> "Case":
        job, content = record.job, record.content()
        content = Content(content.body, content.options | {"classification": job.classification})
        # The key's limits on where content goes still hold. The bill is the route's.
        key = record.key.model_copy(update={"budget": None}) if record.key else None
        return cls(f"{job.id} {job.created}", job.route, content, job.boundary, key, record)


class FleetWitness:
    def __init__(self, client: AsyncClient, settings: Settings, case: Case) -> None:
        self.prompt = Prompt(case.content.body)
        self.spent = Spend()
        self.troubles: dict[str, str] = {}  # by model: the code of why it could not be asked
        self._client, self._settings, self._case = client, settings, case
        self._route = settings.route(case.route)

    async def answer(self, model: str) -> Answer | None:
        if self._case.record and (known := answer_in(self._case.record, model)):
            return known
        content = self._case.content
        purpose: Purpose = "canary" if model in self._route.canaries else "replay"
        body = {field: value for field, value in content.body.items() if field not in ("stream", "stream_options")}
        if self._gives_confidence(model):
            record = await self._run(model, body | {"logprobs": True}, content.options, purpose, "confidence")
            if record is None or all(outcome.trigger != "rejected" for outcome in record.outcomes.values()):
                return answer_in(record, model) if record else None
            # The server may only have refused to give log-probabilities.
            record = await self._run(model, body, content.options, purpose, "answer")
            answer = answer_in(record, model) if record else None
            return replace(answer, confidence=0) if answer else None
        record = await self._run(model, body, content.options, purpose, "answer")
        return answer_in(record, model) if record else None

    async def judge(self, model: str, reference: Json, candidate: Json) -> bool | None:
        if (judge := judge_for(self._settings, self._case.route, model)) is None:
            self.troubles[model] = "no_judge"
            return None
        swapped = Random(f"{self._case.name} {model}").random() < 0.5
        options = {name: value for name, value in self._case.content.options.items() if name not in _NOT_FOR_JUDGES}
        body = judging_request(self.prompt, reference, candidate, swapped=swapped)
        record = await self._run(judge, body, options, "judge", f"judge {model}")
        answer = answer_in(record, judge) if record else None
        return verdict(answer.response) if answer and answer.response else None

    def _gives_confidence(self, model: str) -> bool:
        """Cloud servers often refuse log-probabilities, so they are asked only where thresholds are set."""
        settings, thresholds = self._settings.models[model], self._route.vetting.confidences
        wanted = not settings.cloud if thresholds is None else bool(thresholds)
        possible = settings.adapter != "anthropic" and not self._case.content.body.get("tools")
        return wanted and possible and model in self._route.secondaries

    async def _run(self, model: str, body: Json, options: Json, purpose: Purpose, task: str) -> JobRecord | None:
        case = self._case
        if not reachable(self._settings, self._route, model, case.boundary):
            return None
        fleet = {name: value for name, value in options.items() if name not in _CALLERS_OWN}
        try:
            job = await self._client.enqueue(
                body | {"model": case.route, "fleet": fleet | {"deadline": self._route.timeouts.total + _QUEUE_TIME}},
                key=case.key,
                idempotency_key=f"vetting {case.name} {model} {task}",
                purpose=purpose,
                pin=model,
                parent=case.record.job.id if case.record else None,
                priority="background",
                boundary=case.boundary,
            )
            # Nobody should be asked to approve samples, so a job that would need it is given up.
            if (await job.wait(approval=True)).state not in FINAL_STATES:
                self.troubles[model] = "approval_required"
                await job.cancel()
            record = await job.record()
        except FleetError as error:
            if error.code == "store_unavailable":
                raise
            self.troubles[model] = error.code
            return None
        self.spent += Spend(record.cost, spend_of(record.outcomes.values()).seconds)
        if not record.outcomes and record.standing.code:
            self.troubles.setdefault(model, record.standing.code)
        return record


def spend_of(outcomes: Iterable[Outcome]) -> Spend:
    return sum((Spend(outcome.cost, outcome.seconds) for outcome in outcomes), Spend())


def answer_in(record: JobRecord, model: str) -> Answer | None:
    """What a model said in a job, whether or not that was served. None if it was never called."""
    decision, outcomes = record.decision, record.outcomes
    if decision is None or decision.plan is None or record.state == "cancelled":
        return None
    nodes = decision.plan.nodes
    own = [name for name in outcomes if nodes[name].model == model and nodes[name].step == "answer"]
    if not own:
        return None
    spend = spend_of(outcomes[name] for name in own) if decision.way else spend_of(outcomes.values())
    answered = sorted((name for name in own if outcomes[name].trigger == "ok"), key=lambda name: outcomes[name].ended)
    if not answered or (proposal := record.artifact(answered[-1]).proposal) is None:
        asked = nodes[own[0]].threshold is not None or record.content().body.get("logprobs")
        return Answer(spend, confidence=0 if asked else None)
    refused = (record.artifact(name).model for name, outcome in outcomes.items() if outcome.trigger == "invalid")
    return Answer(spend, proposal.response, proposal.confidence, record.standing.model != model and model in refused)
