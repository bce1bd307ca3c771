"""Runs examples on one model and one host as ordinary jobs, so that boundaries, budgets and the gate apply."""

import asyncio
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from modelfleet.client import AsyncClient
from modelfleet.client.job import AsyncJob
from modelfleet.config.models import ModelSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, Kind, Result
from modelfleet.domain.money import format_money
from modelfleet.domain.plans import Outcome
from modelfleet.registry import catalogue
from modelfleet.registry.evidence import CLOUD, ModelEvidence
from modelfleet.registry.grading import Example, answer_in, is_right
from modelfleet.registry.qualification import Score, interval
from modelfleet.registry.records import model_named

_MOST_AT_ONCE = 32
_MOST_MISSES = 3
_DEADLINE = 1800  # seconds, for one job


class Trial(NamedTuple):
    result: Result
    outcome: Outcome | None  # of the attempt that answered
    attempts: int


class Miss(NamedTuple):
    example: int  # from 1
    expected: str
    given: str  # the part that was graded, or else the whole reply


class Graded(NamedTuple):
    marks: list[bool | None]  # None where there was no whole answer to grade
    score: Score
    detail: str  # why some had none
    misses: list[Miss]  # the first few; they hold content, and are never stored


@dataclass(frozen=True)
class Bench:
    client: AsyncClient
    settings: Settings
    name: str
    host: str  # CLOUD for a cloud model
    evidence: ModelEvidence  # as it stood at the start
    max_output: int

    @property
    def model(self) -> ModelSettings:
        return self.settings.models[self.name]

    @property
    def slots(self) -> int:
        return min(self.model.concurrency, _MOST_AT_ONCE)

    async def submit(self, kind: Kind, body: Json) -> AsyncJob:
        defaults: Json = {}
        if kind == "chat":
            defaults = {} if self.model.cloud else {"temperature": 0}  # some providers refuse one
            defaults |= {} if "max_completion_tokens" in body else {"max_tokens": self.max_output}
        return await self.client.enqueue(
            defaults | body | {"model": "", "fleet": {"deadline": _DEADLINE} | body.get("fleet", {})},
            kind=kind,
            purpose="qualification",
            pin=self.name,
            host=None if self.model.cloud else self.host,
            boundary="cloud" if self.model.cloud else "fleet",
            priority="background",
            waiting=True,
        )

    async def run(self, kind: Kind, body: Json) -> Trial:
        job = await self.submit(kind, body)
        try:
            result = await job.wait()
        except asyncio.CancelledError:
            await job.cancel()
            raise
        outcomes = (await job.record()).outcomes.values()
        return Trial(result, next((outcome for outcome in outcomes if outcome.trigger == "ok"), None), len(outcomes))

    async def run_all(self, examples: Sequence[Example], advance: Callable[[], object] = tuple) -> list[Trial]:
        trials: dict[int, Trial] = {}
        waiting = enumerate(examples)

        async def slot() -> None:
            for index, example in waiting:
                trials[index] = await self.run(example.kind, example.body)
                advance()

        slots = [asyncio.create_task(slot()) for _ in range(self.slots)]
        try:
            await asyncio.gather(*slots)
        finally:
            for task in slots:
                task.cancel()
            await asyncio.wait(slots)
        return [trials[index] for index in range(len(examples))]

    async def grade(self, examples: Sequence[Example], advance: Callable[[], object] = tuple) -> Graded:
        """Raises FleetError if the model changed meanwhile, since the score would then be of no one model."""
        started = time.monotonic()
        trials = await self.run_all(examples, advance)
        seconds = time.monotonic() - started
        after = await self.current()
        if changes := self.evidence.binding.changes(after.binding):
            raise FleetError("conflict", f"{self.name} changed during the run ({', '.join(changes)}). Run it again.")
        marks = [_mark(example, trial.result) for example, trial in zip(examples, trials, strict=True)]
        reasons = Counter(_reason(trial.result) for trial, mark in zip(trials, marks, strict=True) if mark is None)
        outcomes = [trial.outcome for trial in trials if trial.outcome]
        right, failed = marks.count(True), marks.count(None)
        low, high = interval(right, len(marks) - failed, self.settings.qualification.confidence)
        tokens = [outcome.usage.output if outcome.usage else None for outcome in outcomes]
        first_tokens = [outcome.first_token for outcome in outcomes if outcome.first_token is not None]
        energies = [outcome.energy for outcome in outcomes if outcome.energy is not None]
        score = Score(
            right=right,
            graded=len(marks) - failed,
            failed=failed,
            low=low,
            high=high,
            first_token=statistics.median(first_tokens) if first_tokens else None,
            throughput=sum(filter(None, tokens)) / seconds if any(tokens) and None not in tokens else None,
            memory=after.facts.size if after.facts.loaded else None,
            energy=statistics.fmean(energies) if energies else None,
            cost=format_money(sum(trial.result.cost for trial in trials)),
        )
        detail = "; ".join(f"{count} {reason}" for reason, count in reasons.most_common(3))
        wrong = [index for index, mark in enumerate(marks) if mark is False][:_MOST_MISSES]
        misses = [_miss(index + 1, examples[index], trials[index].result) for index in wrong]
        return Graded(marks, score, detail, misses)

    async def current(self) -> ModelEvidence:
        if found := (await _evidence(self.client, self.name, self.model)).get(self.host):
            return found
        raise FleetError("no_eligible_provider", f"The worker for {self.name} on {self.host} has gone.")


async def benches(client: AsyncClient, name: str, host: str | None, max_output: int) -> list[Bench]:
    """One for each host that can run the model now."""
    settings = await client.settings()
    model = model_named(settings, name)
    deadline = time.monotonic() + _DEADLINE
    while True:
        found = {at: evidence for at, evidence in (await _evidence(client, name, model)).items() if host in (None, at)}
        if not any(evidence.settling for evidence in found.values()) or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.25)
    able = {at: evidence for at, evidence in found.items() if evidence.offer.slots}
    if not able:
        why = ", ".join(f"{at}: {evidence.offer.exclusion}" for at, evidence in found.items())
        where = f" on {host}" if host else ""
        raise FleetError(
            "no_eligible_provider",
            f"No worker can run {name}{where} ({why or 'none offers it'}). See `modelfleet models`.",
        )
    return [Bench(client, settings, name, at, evidence, max_output) for at, evidence in able.items()]


async def _evidence(client: AsyncClient, name: str, model: ModelSettings) -> dict[str, ModelEvidence]:
    now = client.store.now()
    return {
        CLOUD if model.cloud else evidence.host: evidence.models[name]
        for evidence, _ in await catalogue.hosts(client.store, client.secrets, now)
        if name in evidence.models and evidence.expires > now
    }


def _mark(example: Example, result: Result) -> bool | None:
    if result.response is None:
        return None
    # An answer that our own cap cut short might have come right.
    cut = any(choice.get("finish_reason") == "length" for choice in result.response.get("choices", ()))
    return None if cut else is_right(example, result.response)


def _miss(number: int, example: Example, result: Result) -> Miss:
    return Miss(number, example.expected, answer_in(example, result.response or {}) or result.text)


def _reason(result: Result) -> str:
    return f"failed with {result.error.code}: {result.error.message}" if result.error else "ran past --max-output"
