"""Runs a route's vetting over past requests, with the same chooser and learner as the fleet and no clock."""

import asyncio
from collections.abc import Iterable, Sequence
from random import Random
from typing import Protocol

from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Catalogue
from modelfleet.domain.jobs import Json
from modelfleet.domain.routing_plan import Controls
from modelfleet.vetting.chooser import Chooser, bindings_of
from modelfleet.vetting.comparison import Answer, Witness, examine, stands
from modelfleet.vetting.learner import REMEMBERED, Learner
from modelfleet.vetting.report import RouteReport, report
from modelfleet.vetting.samples import Order, Sample, Spend


class PastRequest(Witness, Protocol):
    """Gives the same answer each time that it is asked."""

    id: str
    body: Json
    label: str | None
    judging: Spend  # so far


class Simulation:
    def __init__(self, settings: Settings, route: str, *, seed: int = 0) -> None:
        self.learner = Learner(settings, route, Random(seed))
        self.learner.rebind(settings, bindings_of(settings, route, Catalogue({})), Controls())
        self._route = settings.routes[route].model_copy(update={"mode": "active"})
        self._primary = self._route.primary or ""
        self.chooser = Chooser(self._route)
        self._clock = 0.0
        self._orders: list[Order] = []
        self._requests: dict[str, tuple[PastRequest, set[str]]] = {}  # each with the models that have been paid for

    async def step(self, batch: Sequence[PastRequest]) -> list[str | None]:
        """Serve a batch and analyse it. The comparisons that it calls for come in during the next one.

        Returns whose answer each request would have been served, or None where the primary has none.
        """
        served = await asyncio.gather(*map(self._serve, batch))
        await asyncio.gather(*map(self._compare, self._orders))
        learner, samples = self.learner, [each[1] for each in served if each]
        self._orders = learner.admit(
            (sample, self._requests[sample.job][0].prompt if learner.discovery.wants(sample.choice.class_id) else None)
            for sample in samples
        )
        self.chooser.matcher = learner.discovery.matcher
        self.chooser.follow(learner.plan(self._clock), learner.state.bindings)
        while len(self._requests) > REMEMBERED + 2 * len(batch) and batch:
            del self._requests[next(iter(self._requests))]
        return [each[0] if each else None for each in served]

    def report(self) -> RouteReport:
        learner = self.learner
        return report(learner.name, self._route, learner.state, learner.classes, Controls(), self._clock)

    async def _serve(self, request: PastRequest) -> tuple[str, Sample] | None:
        self._clock += 1
        choice = self.chooser.choose(request.id, request.body, request.label, self._clock)
        way, model = choice.way, self._primary
        answers = await _answers(request, way.models if way else ())
        if way and len(answers) == len(way.models) and stands(self._route, way, answers):
            model = way.models[0]
        else:
            answers |= await _answers(request, (model,))
            if model not in answers or answers[model].response is None:
                return None
        self._requests[request.id] = request, set(answers)
        spend = sum((answer.spend for answer in answers.values()), Spend())
        return model, Sample(request.id, choice, spend, model != self._primary)

    async def _compare(self, order: Order) -> None:
        request, paid = self._requests[order.sample.job]
        comparison = await examine(self._route, order.models, request)
        asked = await _answers(request, {self._primary, *order.models} - paid)
        spent = sum((answer.spend for answer in asked.values()), request.judging)
        self.learner.record(order, comparison, spent, self._clock)


async def _answers(request: PastRequest, models: Iterable[str]) -> dict[str, Answer]:
    return {model: answer for model in models if (answer := await request.answer(model))}
