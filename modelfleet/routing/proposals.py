"""Every complete plan that a route can offer to jobs of one sort."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from modelfleet.config.checks import JobChecks
from modelfleet.config.requirements import DEFAULT_POLICY
from modelfleet.config.routes import RouteSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import PENDING, Candidate, Catalogue
from modelfleet.domain.jobs import Kind, Purpose
from modelfleet.domain.plans import NodeKind, Way
from modelfleet.domain.privacy import BOUNDARY_OF, Boundary, tightest
from modelfleet.routing.admission import Ask, Verdict, admit, latency_of
from modelfleet.routing.decision import Exclusion
from modelfleet.routing.drafts import Draft
from modelfleet.routing.outlines import Consultant, Outline, Try
from modelfleet.routing.selection import Bid, Ranking, Shortlist
from modelfleet.routing.traits import Traits

_EXACT_SHORTLISTS = 3  # for one cap each
_TYPICAL = Traits(size=4096)  # by which a role's understudy is picked, once for jobs of every size


class Sort(Struct, frozen=True):
    """All that the shape of a job's plans depends on. Its size and its ceilings on money come later."""

    route: str
    kind: Kind
    purpose: Purpose
    pin: str | None
    way: Way | None
    ask: Ask
    release_boundary: Boundary  # how far the caller and its key let even a released part go
    checks: tuple[object, ...]  # what the job's own validators and documents change
    too_slow: float | None  # the least latency that would miss the deadline
    backlogs: tuple[tuple[str, float], ...]  # by model: seconds until the job's turn there


@dataclass
class Tier:
    """Plans that compete under the policy. Most jobs never look past the first tier."""

    rule: str | None  # None where the policy decides
    outlines: list[Outline]

    @cached_property
    def drafts(self) -> list[Draft]:
        return [Draft(outline) for outline in self.outlines]


class Proposals:
    """`tiers` is in order of precedence."""

    def __init__(
        self, sort: Sort, route: RouteSettings, checks: JobChecks, settings: Settings, catalogue: Catalogue, now: float
    ) -> None:
        self._sort, self._route, self._settings, self._catalogue, self._now = sort, route, settings, catalogue, now
        self._excluded: dict[str, str] = {}
        self._shortlists: dict[tuple[Traits, Traits], Shortlist] = {}
        self.route = sort.route
        self._undecided = False
        self.may_wait = False
        self.policy = route.policy or (None if route.primary or route.consult or sort.pin else DEFAULT_POLICY)
        local: Boundary = "device" if sort.ask.boundary == "device" else "fleet"
        self.ranking = Ranking(settings.policy(self.policy or DEFAULT_POLICY), local)
        self.primary = route.primary
        self.scoped = bool(checks.documents or route.consult)
        self._base = Outline(
            lambda step, model, release: route.added_bytes(step, model, release, checks),
            on_unknown=route.on_unknown == "continue",
            generates=sort.kind == "chat",
            second_chance=route.retries > 0,
        )
        tiers: list[Tier] = []
        if sort.purpose in ("judge", "qualification") or self._take(checks):
            tiers = self._pinned(sort.pin) if sort.pin else self._consulting() if route.consult else self._routed()
        # A host is about to say whether its model fits, which is no reason to settle for another.
        self.tiers = [] if self._undecided else [tier for tier in tiers if tier.outlines]
        self.exclusions = tuple(Exclusion(*item) for item in sorted(self._excluded.items()))

    def shortlist(self, drafts: list[Draft], traits: Traits) -> Shortlist:
        """Only one tier has several drafts. Some callers work out a cap for each request, so later ones share."""
        low = high = Traits(0, media=traits.media, cap=traits.cap, choices=traits.choices)
        if traits.cap and (low, high) not in self._shortlists and len(self._shortlists) >= _EXACT_SHORTLISTS:
            floor = 4 ** ((traits.cap.bit_length() - 1) // 2)
            low, high = replace(low, cap=floor), replace(high, cap=4 * floor)
        if (shortlist := self._shortlists.get((low, high))) is None:
            shortlist = self._shortlists[low, high] = Shortlist(self.ranking, drafts, low, high, self._sort.ask.needs)
        return shortlist

    def _pinned(self, name: str) -> list[Tier]:
        sort, route = self._sort, self._route
        verdict = self._answerer(name, replace(sort.ask, needs=sort.ask.needs.of_any_model()))
        # A secondary's error counts against it, so it gets no second try.
        retries = route.retries if sort.purpose == "judge" or name == route.primary else 0
        return [] if verdict.exclusion else [Tier("pinned", [self._chain(verdict, "first_try", [], retries)])]

    def _routed(self) -> list[Tier]:
        route, models = self._route, self._settings.models
        names = [route.primary] if route.primary else sorted(n for n in models if route.role in models[n].roles)
        leaders = [self._answerer(name) for name in names]
        self._undecided = any(verdict.exclusion == PENDING for verdict in leaders)
        fallbacks = [self._answerer(name) for name in dict.fromkeys(route.fallbacks) if name != route.primary]
        on_time = self._on_time([*leaders, *fallbacks])
        standing = [verdict for verdict in fallbacks if verdict.plannable]
        if not route.primary:
            first = [Tier(None, self._by_role(leaders, on_time, standing))]
        elif route.policy:
            rivals = [verdict for verdict in (*leaders, *standing) if verdict.plannable]
            first = [Tier(None, [self._chain(v, "first_try", rivals, route.retries) for v in rivals if v in on_time])]
        else:
            first = [
                Tier("primary", [self._chain(v, "first_try", standing, route.retries) for v in leaders if v in on_time])
            ]
        later = [
            Tier("fallback", [self._chain(verdict, "fallback", standing[place + 1 :], route.retries)])
            for place, verdict in enumerate(standing)
            if verdict in on_time
        ]
        return [*(self._by_way(leaders[0], standing) if route.primary else ()), *first, *later]

    def _by_way(self, primary: Verdict, fallbacks: list[Verdict]) -> list[Tier]:
        """A way leans on the primary, so it is void where the primary may not serve the job at all."""
        route, way = self._route, self._sort.way or self._route.way
        if not way or not primary.plannable or not set(way.models) <= set(route.named_models):
            return []
        secondaries = tuple(self._answerer(name) for name in way.models)
        if any(verdict.exclusion for verdict in secondaries):
            return []
        usual = self._chain(primary, "first_try", fallbacks, route.retries)
        return [Tier("vetted" if self._sort.way else "triage", [replace(usual, way=way, secondaries=secondaries)])]

    def _by_role(self, members: list[Verdict], on_time: list[Verdict], fallbacks: list[Verdict]) -> list[Outline]:
        ranked = self._ranked([verdict for verdict in members if not verdict.exclusion or verdict.may_wait])
        ready = [verdict for verdict in ranked if verdict in on_time]
        # An outage of the local model that would have won is no approval of the cloud.
        if not ready or (ranked[0].exclusion and not ranked[0].model.cloud):
            self.primary = next((verdict.name for verdict in (*ranked, *members)), None)
        # Two models' vectors never stand in for each other, unless the operator says so.
        if self._route.fallbacks or self._sort.kind == "embedding":
            return [self._chain(leader, "first_try", fallbacks, self._route.retries) for leader in ready]
        roomy = sorted(ready, key=lambda verdict: -(verdict.context or 0))
        return [self._understudied(leader, ready, roomy) for leader in ready]

    def _understudied(self, leader: Verdict, ranked: list[Verdict], roomy: list[Verdict]) -> Outline:
        """The role's best other model stands behind, and its roomiest, unless that would take an approval."""
        approved = self._cloud_is_approved(leader.name)
        behind: list[Verdict] = []
        for verdicts in (ranked, roomy):
            other = next((v for v in verdicts if v is not leader and (approved or not v.model.cloud)), None)
            if other and (not behind or (other.context or 0) > max(v.context or 0 for v in (leader, *behind))):
                behind.append(other)
        return self._chain(leader, "first_try", behind, self._route.retries)

    def _consulting(self) -> list[Tier]:
        consult = self._route.consult
        assert consult
        consultants = [self._consultant(name, consult.releases.get(name)) for name in consult.models]
        if all(consultant.verdict.exclusion for consultant in consultants):
            return []
        arbiter = self._checker(consult.arbiter) if consult.arbiter else None
        self._undecided = PENDING in self._excluded.values()
        present = tuple(consultant for consultant in consultants if consultant.verdict.plannable)
        seated = arbiter if arbiter and arbiter.plannable else None
        return [Tier("consultation", [replace(self._base, consultants=present, arbiter=seated)])]

    def _take(self, checks: JobChecks) -> bool:
        """False where a reviewer is out of reach, since no answer may then be served."""
        reviewers = tuple(map(self._checker, self._route.reviewers(checks)))
        self._base = replace(self._base, validates=self._route.validates(checks), reviewers=reviewers)
        return not any(reviewer.exclusion for reviewer in reviewers)

    def _ranked(self, verdicts: list[Verdict]) -> list[Verdict]:
        def alone(verdict: Verdict) -> tuple[object, ...]:
            draft = Draft(replace(self._base, tries=(Try(verdict, "first_try"),)))
            return self.ranking.key(Bid(draft, draft.priced(_TYPICAL)))

        return sorted(verdicts, key=alone)

    def _chain(self, first: Verdict, kind: NodeKind, behind: list[Verdict], retries: int) -> Outline:
        fallbacks = [Try(verdict, "fallback") for verdict in behind if verdict.name != first.name]
        return replace(self._base, tries=(Try(first, kind), *[Try(first, "retry")] * retries, *fallbacks))

    def _on_time(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Those that can start now and should meet the deadline. Where none should, any may still try."""
        ready, too_slow = [verdict for verdict in verdicts if not verdict.exclusion], self._sort.too_slow
        late = [verdict for verdict in ready if too_slow and (latency_of(verdict.health) or 0) >= too_slow]
        if len(late) == len(ready):
            return ready
        self._excluded |= {verdict.name: "misses_deadline" for verdict in late}
        return [verdict for verdict in ready if verdict not in late]

    def _cloud_is_approved(self, primary: str | None) -> bool:
        return primary is None or self._route.cloud_fallback == "allow" or self._settings.models[primary].cloud

    def _answerer(self, name: str, ask: Ask | None = None) -> Verdict:
        verdict = self._admit(name, ask or self._sort.ask)
        if any(reviewer.name == name for reviewer in self._base.reviewers):
            return self._exclude(verdict, "reviews_itself")
        return verdict

    def _consultant(self, name: str, release: str | None) -> Consultant:
        ask = self._sort.ask
        if release and ask.boundary != "device":
            released = BOUNDARY_OF[self._route.releases[release].classification]
            ask = replace(ask, boundary=tightest(released, self._sort.release_boundary), overflows=0, media=())
        return Consultant(self._answerer(name, ask), release)

    def _checker(self, name: str) -> Verdict:
        ask = self._sort.ask
        return self._admit(name, Ask(ask.needs.of_any_model(), ask.boundary, ask.host))

    def _admit(self, name: str, ask: Ask) -> Verdict:
        candidate = self._catalogue.candidates.get(name) or Candidate(name)
        verdict = admit(name, self._settings.models[name], candidate, ask, self._now)
        if backlog := dict(self._sort.backlogs).get(name):
            verdict = replace(verdict, backlog=backlog)
        vetting = self._sort.purpose != "live" and verdict.model.cloud and verdict.plannable
        if vetting and not self._cloud_is_approved(self._route.primary):
            return self._exclude(verdict, "cloud_not_approved")
        if verdict.exclusion:
            self._excluded[name] = verdict.exclusion
            self.may_wait |= verdict.may_wait
        return verdict

    def _exclude(self, verdict: Verdict, code: str) -> Verdict:
        self._excluded[verdict.name] = code
        return replace(verdict, exclusion=code, standby=False)
