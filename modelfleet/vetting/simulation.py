"""Runs a route's vetting over past requests, with the same chooser and learner as the fleet and no clock."""

from random import Random
from typing import Protocol

from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Catalogue
from modelfleet.domain.jobs import Json
from modelfleet.domain.routing_plan import Choice, Controls
from modelfleet.vetting.chooser import Chooser, bindings_of
from modelfleet.vetting.comparison import Answer, Witness, examine, stands
from modelfleet.vetting.learner import REMEMBERED, Learner
from modelfleet.vetting.samples import Order, Sample, Spend


class PastRequest(Witness, Protocol):
    id: str
    body: Json
    label: str | None
    judging: Spend  # so far


class Simulation:
    """An analysis runs after every `batch` jobs, and its comparisons arrive in time for the next one."""

    def __init__(self, settings: Settings, route: str, *, seed: int = 0, batch: int = 10) -> None:
        self.learner = Learner(settings, route, Random(seed))
        self.learner.rebind(settings, bindings_of(settings, route, Catalogue({})), Controls())
        self._route = settings.routes[route].model_copy(update={"mode": "active"})
        self._chooser = Chooser(self._route)
        self._batch = batch
        self._clock = 0.0
        self._samples: list[Sample] = []
        self._orders: list[Order] = []
        self._requests: dict[str, tuple[PastRequest, set[str]]] = {}  # with the models that have been paid for

    async def serve(self, request: PastRequest) -> str | None:
        """Returns whose answer would have been served. A request that gets none is left out."""
        self._clock += 1
        choice = self._chooser.choose(request.id, request.body, request.label, self._clock)
        answers = await _answers(request, choice.way.models if choice.way else ())
        served = self._offloaded(choice, answers)
        if served is None:
            answers |= await _answers(request, (served := self._route.primary or "",))
            if served not in answers or answers[served].response is None:
                return None
        spend = sum((answer.spend for answer in answers.values()), Spend())
        self._samples.append(Sample(request.id, choice, spend, served != self._route.primary))
        self._requests[request.id] = request, set(answers)
        if len(self._samples) >= self._batch:
            await self.analyse()
        return served

    async def analyse(self) -> None:
        learner = self.learner
        for order in self._orders:
            request, paid = self._requests[order.sample.job]
            comparison = await examine(self._route, order.models, request)
            asked = await _answers(request, tuple({self._route.primary or "", *order.models} - paid))
            spent = sum((answer.spend for answer in asked.values()), request.judging)
            learner.record(order, comparison, spent, self._clock)
        samples, self._samples = self._samples, []
        wants = learner.discovery.wants
        self._orders = learner.admit(
            (sample, self._requests[sample.job][0].prompt if wants(sample.choice.class_id) else None)
            for sample in samples
        )
        self._chooser.matcher = learner.discovery.matcher
        self._chooser.follow(learner.plan(self._clock), learner.state.bindings)
        while len(self._requests) > 2 * REMEMBERED:
            del self._requests[next(iter(self._requests))]

    def _offloaded(self, choice: Choice, answers: dict[str, Answer]) -> str | None:
        if choice.way is None or len(answers) < len(choice.way.models):
            return None
        return choice.way.models[0] if stands(self._route, choice.way, answers) else None


async def _answers(request: PastRequest, models: tuple[str, ...]) -> dict[str, Answer]:
    return {model: answer for model in models if (answer := await request.answer(model))}
