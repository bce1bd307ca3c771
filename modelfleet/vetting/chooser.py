"""A router's side of vetting: the way that one job is served."""

from hashlib import blake2b
from zlib import crc32

import msgspec

from modelfleet.config.routes import RouteSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Catalogue
from modelfleet.domain.jobs import Json
from modelfleet.domain.routing_plan import Assignment, Binding, Choice, RoutingPlan
from modelfleet.vetting.matcher import Matcher
from modelfleet.vetting.prompts import Prompt


def bindings_of(settings: Settings, name: str, catalogue: Catalogue) -> dict[str, Binding]:
    """What each of a route's models is now. The primary's also covers how answers are checked and compared."""
    route = settings.routes[name]
    bindings = {}
    for model in (route.primary, *route.secondaries, *route.canaries) if route.primary else ():
        facts = settings.models[model].model_dump(include={"adapter", "url", "model", "options", "max_output"})
        if model == route.primary:
            facts |= route.model_dump(include={"primary", "answer", "compare", "judge", "classes", "validation"})
        offers = catalogue.candidates[model].offers if model in catalogue.candidates else ()
        bindings[model] = Binding(
            blake2b(msgspec.json.encode(facts, order="sorted"), digest_size=8).hexdigest(),
            tuple(sorted({offer.revision for offer in offers if offer.revision})),
        )
    return bindings


def _covers(given: Assignment, job: str, size: int) -> bool:
    """The draw goes by the job's id, so a job that is routed again gets no second one."""
    return given.smallest <= size <= given.largest and crc32(job.encode()) < given.portion * 2**32


class Chooser:
    """Follows one route's routing plan."""

    def __init__(self, route: RouteSettings) -> None:
        self.route = route
        self.matcher = Matcher()
        self._plan = RoutingPlan()
        self._vetted: set[str] = set()
        self._offloaded: dict[str, dict[str, float]] = {}  # by class: the latest jobs, and when each was routed

    def follow(self, plan: RoutingPlan, current: dict[str, Binding]) -> None:
        self._plan = plan
        unchanged = {
            model for model, bound in plan.bindings.items() if model in current and bound.covers(current[model])
        }
        self._vetted = unchanged.intersection(self.route.secondaries) if self.route.primary in unchanged else set()
        self._offloaded = {name: jobs for name, jobs in self._offloaded.items() if name in plan.classes}

    def choose(self, job: str, body: Json, label: str | None, now: float) -> Choice:
        prompt = Prompt(body)
        class_id = prompt.given_class(self.route, label)
        if class_id is None and self.matcher.templates:
            class_id = self.matcher.match(prompt.features())
        way, behind = None, False
        given = self._plan.classes.get(class_id or "")
        if class_id and given and self.route.mode == "active":
            if given.pinned:
                way = given.way if set(given.way.models) <= set(self.route.secondaries) else None
            elif self._vetted.issuperset(given.way.models) and _covers(given, job, prompt.size):
                behind = not self._admit(class_id, job, given.audited, now)
                way = None if behind else given.way
        return Choice(class_id, way, self._plan.version, now, prompt.size, behind)

    def withdraw(self, job: str, choice: Choice) -> None:
        """A job that waits for room has not been offloaded, or a backlog would push its class back to the primary."""
        self._offloaded.get(choice.class_id or "", {}).pop(job, None)

    def _admit(self, class_id: str, job: str, audited: float, now: float) -> bool:
        """The router counts for itself, so a class stops being offloaded even if vetting has died."""
        jobs = self._offloaded.setdefault(class_id, {})
        jobs.pop(job, None)  # it is being routed again
        while jobs and jobs[oldest := next(iter(jobs))] <= audited:
            del jobs[oldest]
        if len(jobs) >= self.route.vetting.audit_lag:
            return False
        jobs[job] = now
        return True
