"""From a job and the evidence to a decision. The same inputs give the same one, in any order."""

from bisect import bisect_left, bisect_right

from msgspec.structs import replace

from modelfleet.config.keys import KeySettings
from modelfleet.config.options import JobOptions
from modelfleet.config.requirements import DEFAULT_POLICY
from modelfleet.config.routes import RouteSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Candidate, Catalogue, flow_of
from modelfleet.domain.jobs import Failure, Job
from modelfleet.domain.money import Money
from modelfleet.domain.plans import Node, Way
from modelfleet.domain.privacy import BOUNDARY_OF, Boundary, tightest
from modelfleet.routing.admission import Ask, context_of, latency_of, outage
from modelfleet.routing.costs import WHOLE
from modelfleet.routing.decision import Decision, Exclusion, Fingerprints, Rival, fingerprint, fingerprints_of
from modelfleet.routing.drafts import Draft
from modelfleet.routing.needs import Needs
from modelfleet.routing.proposals import Proposals, Sort
from modelfleet.routing.refusals import refusal
from modelfleet.routing.selection import Bid, breach, out_of_reach, shortened
from modelfleet.routing.traits import Traits, with_documents

_MOST_SORTS = 1024  # callers choose their own requirements, so what is kept for them must be bounded


class Planner:
    """Plans for one version of the settings and the evidence. Each sort of job is drafted once."""

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        self.settings = settings
        self.catalogue = catalogue
        self._needs: dict[str, Needs] = {}
        self._proposals: dict[tuple[Sort, int], Proposals] = {}
        # Jobs that fall between the same two of each of these values are planned alike.
        candidates = [candidate for name, candidate in catalogue.candidates.items() if name in settings.models]
        self._expiries = sorted({offer.expires for candidate in candidates for offer in candidate.offers})
        self._latencies = sorted({latency for c in candidates if (latency := latency_of(c.health))})
        contexts = {context_of(settings.models[c.model], offer) for c in candidates for offer in c.offers}
        self._contexts = sorted({0, *filter(None, contexts | {model.context for model in settings.models.values()})})
        self._backlogs = _backlogs(settings, candidates)

    def decide(
        self,
        job: Job,
        traits: Traits,
        options: JobOptions,
        key: KeySettings | None,
        way: Way | None,
        now: float,
        *,
        headroom: Money | None = None,
        in_turn: str | None = None,
    ) -> Decision:
        """`headroom` is the most that its budgets could ever hold. `in_turn` is the model that it has waited for."""
        route = self.settings.routes.get(job.route) if job.route else _NO_ROUTE
        reviewer = options.validation.review if options.validation else None
        if route is None or any(name and name not in self.settings.models for name in (job.pin, reviewer)):
            return Decision(refusal=Failure("model_not_found", "The job's route or model has left fleet.toml."))

        needs = self._needs_of(job.route, route).tightened(options)
        allowed: Boundary = options.boundary or "cloud"
        if key:
            needs, allowed = needs.tightened(key), tightest(allowed, key.boundary)
        # The route may have been tightened since the job was accepted.
        boundary = tightest(job.boundary, allowed, route.boundary, BOUNDARY_OF[job.classification])
        priceless = needs.max_cost is None and needs.max_expected_cost is None
        shaping = needs if priceless else replace(needs, max_cost=None, max_expected_cost=None)
        overflows = self._contexts[max(bisect_left(self._contexts, traits.words) - 1, 0)]
        on_trial = job.purpose == "qualification"
        ask = Ask(shaping, boundary, job.host, on_trial, traits.media, traits.tools, traits.output_format, overflows)
        late = bisect_right(self._latencies, job.deadline - now)
        too_slow = self._latencies[late] if late < len(self._latencies) else None
        checks = (options.validation and (reviewer, options.validation.review_for), bool(options.documents))
        if options.documents:
            traits = with_documents(traits, options.document_bytes)
        backlogs: tuple[tuple[str, float], ...] = ()
        if self._backlogs and not job.host and self._hurries(route, needs):
            waits = self._backlogs.get(flow_of(job.priority, job.key, job.route), ())
            backlogs = tuple(wait for wait in waits if wait[0] != in_turn)
        sort = Sort(job.route, job.kind, job.purpose, job.pin, way, ask, allowed, checks, too_slow, backlogs)
        decision = _select(self._proposals_for(sort, route, options, now), boundary, traits, needs, headroom)
        crowded = (Exclusion(name, "over_max_latency") in decision.exclusions for name, _ in backlogs)
        return replace(decision, may_wait=True) if not decision.plan and any(crowded) else decision

    def available(self, node: Node, now: float, *, on_trial: bool = False) -> bool:
        """Whether some worker could run a node now. `on_trial` is for the node of a qualification job."""
        if node.model is None:
            return True
        candidate = self.catalogue.candidates.get(node.model)
        if candidate is None or candidate.health.exclusion:
            return False
        return any(
            offer.expires > now
            and not outage(offer, on_trial=on_trial)
            and (not node.hosts or offer.host in node.hosts)
            for offer in candidate.offers
        )

    def fingerprints(self, decision: Decision) -> Fingerprints:
        """Of the decision and all that it rests on. Routine renewal of evidence changes none of them."""
        names = {node.model for node in decision.plan.nodes.values() if node.model} if decision.plan else set()
        route, candidates = self.settings.routes.get(decision.route), self.catalogue.candidates
        offers = [(name, offer) for name in names if name in candidates for offer in candidates[name].offers]
        policies = (route, self.settings.policy(decision.policy) if decision.policy else None)
        return fingerprints_of(decision) | {
            "catalogue": fingerprint({name: self.settings.models[name].model_dump(mode="json") for name in names}),
            "policies": fingerprint([section and section.model_dump(mode="json") for section in policies]),
            "evidence": fingerprint(sorted({(name, offer.revision) for name, offer in offers if offer.revision})),
        }

    def _hurries(self, route: RouteSettings, needs: Needs) -> bool:
        """Only then is it worth drafting plans for each flow's own wait."""
        first = self.settings.policy(route.policy or DEFAULT_POLICY).order[0]
        return needs.max_latency is not None or first in ("latency", "usual_latency")

    def _needs_of(self, name: str, route: RouteSettings) -> Needs:
        if name not in self._needs:
            needs = Needs().tightened(route)
            if route.policy or route.role:
                needs = needs.tightened(self.settings.policy(route.policy or DEFAULT_POLICY))
            self._needs[name] = needs
        return self._needs[name]

    def _proposals_for(self, sort: Sort, route: RouteSettings, options: JobOptions, now: float) -> Proposals:
        known = (sort, bisect_right(self._expiries, now))
        proposals = self._proposals.get(known)
        if proposals is None:
            if len(self._proposals) >= _MOST_SORTS:
                self._proposals.clear()
            proposals = self._proposals[known] = Proposals(sort, route, options, self.settings, self.catalogue, now)
        return proposals


# For a job that is pinned to a model outside any route.
_NO_ROUTE = RouteSettings.model_construct(boundary="cloud")


def _backlogs(settings: Settings, candidates: list[Candidate]) -> dict[str, list[tuple[str, float]]]:
    """By flow: each model at which a new job would wait, and the seconds."""
    found: dict[str, list[tuple[str, float]]] = {}
    for candidate in candidates:
        model, health = settings.models[candidate.model], candidate.health
        for flow, jobs in health.ahead.items():
            slots = model.concurrency if model.cloud else sum(offer.slots for offer in candidate.offers)
            found.setdefault(flow, []).append((candidate.model, jobs * (health.seconds or 0) / max(slots, 1)))
    return found


def _select(proposals: Proposals, boundary: Boundary, traits: Traits, needs: Needs, headroom: Money | None) -> Decision:
    breaches: dict[str, str] = {}
    for tier in proposals.tiers:
        bids = _bids(proposals, tier.drafts, traits, needs, headroom, breaches)
        if not bids:
            continue
        winner, second, criterion = proposals.ranking.best(bids)
        draft = winner.draft
        return Decision(
            plan=winner.plan,
            route=proposals.route,
            primary=proposals.primary or (None if tier.rule else draft.models[0]),
            way=draft.outline.way,
            boundary=boundary,
            needs=needs,
            scoped=proposals.scoped,
            policy=proposals.policy,
            rule=tier.rule or criterion,
            measures=draft.measures,
            rival=_rival(second) if second else None,
            exclusions=_with(proposals.exclusions, breaches),
            dropped=winner.dropped,
            dropped_for=winner.dropped_for,
        )
    exclusions = _with(proposals.exclusions, breaches)
    return Decision(
        refusal=refusal(exclusions, may_wait=proposals.may_wait),
        may_wait=proposals.may_wait,
        route=proposals.route,
        primary=proposals.primary,
        boundary=boundary,
        needs=needs,
        policy=proposals.policy,
        exclusions=exclusions,
    )


def _bids(
    proposals: Proposals,
    drafts: list[Draft],
    traits: Traits,
    needs: Needs,
    headroom: Money | None,
    breaches: dict[str, str],
) -> list[Bid]:
    """The plans that keep every threshold: whole ones, or else shortened ones. Notes the others in `breaches`."""
    if len(drafts) > 1:
        shortlist = proposals.shortlist(drafts, traits)
        bids = [Bid(draft, draft.priced(traits)) for draft in shortlist.at(traits.size)]
        if bids and not any(breach(bid, needs, headroom) for bid in bids):
            breaches |= shortlist.breaches
            return bids
    whole: list[Bid] = []
    too_long: list[Bid] = []
    for draft in drafts:
        if not (code := out_of_reach(draft, traits, needs, headroom)):
            bid = Bid(draft, draft.priced(traits))
            code = breach(bid, needs, headroom)
            (too_long if code else whole).append(bid)
        if code:
            breaches[draft.models[0]] = code
    if whole:
        return whole
    bids = []
    for bid in too_long:
        fitted = shortened(bid, traits, needs, headroom)
        if isinstance(fitted, str):
            breaches[bid.draft.models[0]] = fitted
        else:
            del breaches[bid.draft.models[0]]
            bids.append(fitted)
    return bids


def _rival(bid: Bid) -> Rival:
    return Rival(bid.draft.models, bid.draft.expected(bid.plan) // WHOLE, bid.plan.dearest, bid.draft.measures)


def _with(exclusions: tuple[Exclusion, ...], breaches: dict[str, str]) -> tuple[Exclusion, ...]:
    return (*exclusions, *(Exclusion(*item) for item in breaches.items())) if breaches else exclusions
