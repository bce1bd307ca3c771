"""How models do on live traffic. It can take a version out of routing, and never puts one in."""

import asyncio
from collections import Counter

from msgspec import Struct

from modelfleet.config.options import JobOptions
from modelfleet.config.settings import Settings
from modelfleet.domain.jobs import Job
from modelfleet.domain.plans import Node, Outcome, Plan
from modelfleet.registry.qualification import GENERAL, fingerprint, interval
from modelfleet.store import registry
from modelfleet.store.connection import Store
from modelfleet.store.settings import PublishedSettings
from modelfleet.telemetry import logs

WINDOW = 50  # answers
_LEAST_RISE = 0.25
_CONFIDENCE = 0.999  # high, since every window is a fresh chance of a false alarm


def has_risen(past_answers: int, past_errors: int, answers: int, errors: int) -> bool:
    return (
        past_answers > 0
        and errors / answers >= past_errors / past_answers + _LEAST_RISE
        and interval(errors, answers, _CONFIDENCE)[0] > interval(past_errors, past_answers, _CONFIDENCE)[1]
    )


class Workload(Struct, frozen=True, array_like=True):
    """What a live job's answers are counted under."""

    route: str
    role: str
    fair: bool  # a caller's own validators may be impossible to meet, and must not take a model from everyone


def workload_of(job: Job, options: JobOptions, settings: Settings) -> Workload | None:
    if job.purpose != "live" or (route := settings.routes.get(job.route)) is None:
        return None
    return Workload(job.route, options.role or route.role or GENERAL, options.validation is None)


class LiveOutcomes:
    """Counts in memory, so that a job costs no further call to the store.

    `invalid` is the model's own error. `failed` is an outage or a bad request.
    """

    def __init__(self, store: Store, published: PublishedSettings) -> None:
        self._store = store
        self._published = published
        self._counts: Counter[tuple[str, str | None, Workload, str]] = Counter()
        self._answering: set[str] = set()

    def add_attempt(self, workload: Workload, model: str, outcome: Outcome, *, checked: bool) -> None:
        """A worker's part: all but the answers that are yet to be `checked`."""
        if outcome.trigger == "ok":
            self._answering.add(model)
            self._counts[model, outcome.revision, workload, "ok"] += not checked
            return
        # Unreadable replies among good ones are the model's own. An unbroken run of them is an outage.
        own = outcome.code == "malformed_reply" and model in self._answering
        self._answering.discard(model)
        self._counts[model, outcome.revision, workload, "invalid" if own else "failed"] += 1

    def add_checks(self, workload: Workload, plan: Plan, outcomes: dict[str, Outcome]) -> None:
        """A router's part, once a job has ended."""
        for node_id, outcome in outcomes.items():
            node = plan.nodes[node_id]
            if node.model and node.step == "answer" and node.check and outcome.trigger == "ok":
                self._counts[node.model, outcome.revision, workload, _verdict(node, plan, outcomes)] += 1

    async def flush(self) -> None:
        counts, self._counts = self._counts, Counter()
        answers: Counter[tuple[str, str | None, str]] = Counter()
        errors: Counter[tuple[str, str | None, str]] = Counter()
        writes = []
        for (model, revision, workload, verdict), count in (+counts).items():
            writes.append(registry.count_outcome(self._store, model, workload.role, verdict, count))
            if workload.fair and verdict != "failed":
                answers[model, revision, workload.route] += count
                errors[model, revision, workload.route] += count if verdict == "invalid" else 0
        await asyncio.gather(*writes, *(self._weigh(*scope, answers[scope], errors[scope]) for scope in answers))

    async def _weigh(self, model: str, revision: str | None, route: str, answers: int, errors: int) -> None:
        # A route whose validators change starts a new history. A new version is held to the old one's.
        validation = getattr(self._published.current.routes.get(route), "validation", None)
        scope = f"{route} {fingerprint(validation and validation.model_dump(mode='json'))}"
        window = await registry.count_errors(self._store, model, scope, answers, errors, WINDOW)
        if window and has_risen(*window):
            past_answers, past_errors, answers, errors = window
            reason = f"{errors} of {answers} answers on {route} were invalid, after {past_errors} of {past_answers}"
            await registry.degrade(self._store, model, revision, reason)
            logs.warning("model_degraded", model=model, revision=revision, route=route)


def _verdict(node: Node, plan: Plan, outcomes: dict[str, Outcome]) -> str:
    while following := node.check:
        node = plan.nodes[following]
        if node.kind != "validation" or following not in outcomes:
            break
        if (trigger := outcomes[following].trigger) != "ok":
            return "invalid" if trigger == "invalid" else "ok"
    return "ok"
