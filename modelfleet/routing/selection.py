"""Choosing among complete plans: thresholds first, then the policy's order. No measure is turned into another."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from modelfleet.config.requirements import Criterion, Policy
from modelfleet.domain.money import Money
from modelfleet.domain.plans import Plan
from modelfleet.domain.privacy import Boundary
from modelfleet.routing.costs import WHOLE, longest_path
from modelfleet.routing.decision import Measures
from modelfleet.routing.drafts import Draft
from modelfleet.routing.needs import Needs
from modelfleet.routing.traits import BYTES_PER_TOKEN, Traits

# The least and the greatest score at size zero, then the least and the greatest growth per token.
# Costs rise with a request's cap, and are convex in its size.
_Curve: TypeAlias = tuple[float, float, float, float]
_COSTS = ("expected_cost", "dearest_cost")


class Bid(Struct, frozen=True):
    """A draft, priced for one job."""

    draft: Draft
    plan: Plan
    dropped: tuple[str, ...] = ()
    dropped_for: str | None = None


def breach(bid: Bid, needs: Needs, headroom: Money | None) -> str | None:
    """The code of the first threshold that a plan does not keep."""
    if code := _over_ceiling(bid.plan.dearest, needs, headroom):
        return code
    if needs.max_expected_cost is not None and bid.draft.expected(bid.plan) > needs.max_expected_cost * WHOLE:
        return "over_max_expected_cost"
    return _breach_at_any_price(bid.draft.measures, needs)


def _breach_at_any_price(measures: Measures, needs: Needs) -> str | None:
    """Pressure is a matter of each host, so admission has seen to it."""
    if needs.max_latency is not None and (measures.latency is None or measures.latency > needs.max_latency):
        return "latency_unknown" if measures.latency is None else "over_max_latency"
    if needs.max_energy is not None and (measures.energy is None or measures.energy > needs.max_energy):
        return "energy_unknown" if measures.energy is None else "over_max_energy"
    if needs.max_fallback_exposure is not None and measures.fallback_exposure > needs.max_fallback_exposure:
        return "over_max_fallback_exposure"
    if needs.max_failure is not None and measures.failure > needs.max_failure:
        return "over_max_failure"
    return None


def out_of_reach(draft: Draft, traits: Traits, needs: Needs, headroom: Money | None) -> str | None:
    """The code of a ceiling on money that the first try alone passes, which is quick to tell."""
    if needs.max_cost is None and headroom is None:
        return None
    return _over_ceiling(draft.first_ceiling(traits), needs, headroom)


def _over_ceiling(amount: Money, needs: Needs, headroom: Money | None) -> str | None:
    if needs.max_cost is not None and amount > needs.max_cost:
        return "over_max_cost"
    return "over_budget" if headroom is not None and amount > max(headroom, 0) else None


def shortened(bid: Bid, traits: Traits, needs: Needs, headroom: Money | None) -> Bid | str:
    """The fullest form of a plan that keeps every threshold, or else the code of the one that it cannot."""
    while code := breach(bid, needs, headroom):
        if not bid.draft.shorter:
            return code
        draft, dropped = bid.draft.shorter
        bid = Bid(draft, draft.priced(traits), (*bid.dropped, dropped), code)
    return bid


class Ranking:
    """A policy's order, for jobs whose local nodes stay within `local`."""

    def __init__(self, policy: Policy, local: Boundary) -> None:
        self._policy = policy
        self._local = local

    def key(self, bid: Bid) -> tuple[object, ...]:
        return (*[self._score(bid, criterion) for criterion in self._policy.order], bid.draft.models)

    def best(self, bids: Sequence[Bid]) -> tuple[Bid, Bid | None, str]:
        """The winner, its closest rival, and the rule that parted them."""
        if len(bids) == 1:
            return bids[0], None, "only_candidate"
        for criterion in self._policy.order:
            scores = [self._score(bid, criterion) for bid in bids]
            least = min(scores)
            ahead = [bid for bid, score in zip(bids, scores, strict=True) if score == least]
            if len(ahead) == 1:
                others = [bid for bid in bids if bid is not ahead[0]]
                return ahead[0], others[0] if len(others) == 1 else min(others, key=self.key), criterion
            bids = ahead
        winner, rival, *_ = sorted(bids, key=lambda bid: bid.draft.models)
        return winner, rival, "canonical_id"

    def curves(self, draft: Draft, low: Traits, high: Traits) -> list[_Curve]:
        """One for each criterion, over the caps from that of `low` to that of `high`. Both are of size zero."""
        start, near = (Bid(draft, draft.priced(traits)) for traits in (low, replace(low, size=BYTES_PER_TOKEN)))
        top = start if high == low else Bid(draft, draft.priced(high))
        curves: list[_Curve] = []
        for criterion in self._policy.order:
            score = self._score(start, criterion)
            if criterion in _COSTS:
                least = self._score(near, criterion) - score
                steepest = _steepest(start.plan, near.plan) if criterion == "dearest_cost" else least
                curves.append((score, score if top is start else self._score(top, criterion), least, steepest))
            else:
                curves.append((score, score, 0, 0))
        return curves

    def _score(self, bid: Bid, criterion: Criterion) -> float:
        """Less is better, and unknown is worst."""
        draft, policy = bid.draft, self._policy
        match criterion:
            case "expected_cost":
                return draft.expected(bid.plan)
            case "dearest_cost":
                return bid.plan.dearest
            case "runtime":
                return 2 * (draft.starts_in_cloud != (policy.runtime == "cloud")) + (draft.local and draft.cloud)
            case "boundary":
                widest = "cloud" if draft.cloud else self._local
                return policy.boundaries.index(widest) if widest in policy.boundaries else math.inf
            case "nodes":
                return len(draft.nodes)
        measure: float | None = getattr(draft.measures, criterion)
        return math.inf if measure is None else measure


class Shortlist:
    """The drafts that can come first or second for a range of caps and any size, so that few need pricing."""

    def __init__(self, ranking: Ranking, drafts: Sequence[Draft], low: Traits, high: Traits, needs: Needs) -> None:
        codes = {draft: _breach_at_any_price(draft.measures, needs) for draft in drafts}
        self.breaches = {draft.models[0]: code for draft, code in codes.items() if code}
        drafts = [draft for draft in drafts if not codes[draft]]
        curves = {draft: ranking.curves(draft, low, high) for draft in drafts}
        kept: list[Draft] = []
        for draft in sorted(drafts, key=lambda draft: (curves[draft], draft.models)):
            if sum(_always_ahead(curves[other], curves[draft]) for other in kept) < 2:
                kept.append(draft)
        self._leading = [(draft, *curves[draft][0]) for draft in kept]

    def at(self, size: int) -> list[Draft]:
        tokens = size // BYTES_PER_TOKEN
        second = max(sorted([top + steepest * tokens for _, _, top, _, steepest in self._leading])[:2], default=0)
        return [draft for draft, start, _, least, _ in self._leading if start + least * tokens <= second]


def _steepest(start: Plan, near: Plan) -> Money:
    return longest_path(near.nodes, lambda node: node.ceiling - start.nodes[node.id].ceiling)


def _always_ahead(ahead: list[_Curve], behind: list[_Curve]) -> bool:
    """`ahead` was sorted first, so it also wins where all is equal."""
    for own, other in zip(ahead, behind, strict=True):
        (start, top, least, steepest), (other_start, _, other_least, _) = own, other
        if top > other_start or steepest > other_least:
            return False
        if top < other_start or steepest < other_least:
            return True
        if own != other or start != top or least != steepest:
            return False
    return True
