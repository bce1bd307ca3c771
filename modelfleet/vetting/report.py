"""What vetting has found in a route, for people."""

from collections.abc import Mapping

from msgspec import Struct

from modelfleet.config.routes import RouteSettings
from modelfleet.domain.money import Money
from modelfleet.domain.routing_plan import Controls
from modelfleet.vetting import bounds
from modelfleet.vetting.evidence import OWN_PROMPTS, Account, Evidence, Tally
from modelfleet.vetting.state import RouteState


class WayReport(Struct, frozen=True):
    way: str
    samples: int
    divergence: float
    bound: float  # from this class's samples alone
    cost: Money  # per job, with the primary's where it takes over
    seconds: float


class Totals(Struct, frozen=True):
    """Savings are net of vetting, and beside what the primary would have taken for every job."""

    jobs: int
    offloaded: int
    baseline: Money
    served: Money
    vetting: Money
    saved: Money
    baseline_seconds: float
    served_seconds: float
    vetting_seconds: float
    saved_seconds: float


class ClassReport(Struct, frozen=True):
    id: str  # empty for the prompts that fit no class
    way: str | None  # None is the primary
    state: str
    evidence: WayReport | None  # of its way, or else of the one that comes closest
    ways: list[WayReport]
    totals: Totals


class RouteReport(Struct, frozen=True):
    route: str
    primary: str | None
    mode: str
    tolerance: float
    version: int
    rollback: int | None
    divergence: float  # of the certified plan, over the route's jobs
    bound: float
    portion: float  # of an offloaded class's jobs that its way serves: under 1 while a new mix is being proven
    totals: Totals
    savings: list[tuple[int, Money]]  # by the start of each period
    classes: list[ClassReport]  # the busiest first
    bans: tuple[tuple[str, str], ...]
    troubles: dict[str, str]  # by model: the code of why it could not be compared last time
    batches: int
    analyses: int
    pending: int  # comparisons under way


def report(
    name: str, route: RouteSettings, state: RouteState, classes: Mapping[str, Evidence], controls: Controls, now: float
) -> RouteReport:
    def describe(class_id: str, evidence: Evidence) -> ClassReport:
        ways = [_way(way, tally, route.tolerance) for way, tally in evidence.tallies.items() if tally.compared >= 1]
        ways.sort(key=lambda each: each.bound)
        way = state.ways.get(class_id)
        shown = next((each for each in ways if each.way == (way or evidence.watch.suspended)), None)
        shown = shown or next((each for each in ways if each.way in route.secondaries), None)
        if class_id in controls.pins and controls.pins[class_id] == (way or ""):
            standing = "pinned"
        elif way:
            standing = "recommended" if route.mode == "shadow" else "offloaded"
        else:
            standing = _why_not(evidence, now) if class_id else "unclassed"
        return ClassReport(class_id, way, standing, shown, ways, _totals(evidence.account))

    described = [describe(class_id, evidence) for class_id, evidence in classes.items() if evidence.account.jobs > 0]
    return RouteReport(
        route=name,
        primary=route.primary,
        mode=route.mode,
        tolerance=route.tolerance,
        version=state.version,
        rollback=controls.rollback,
        divergence=state.certified.divergence,
        bound=state.certified.bound,
        portion=state.certified.portion,
        totals=_totals(state.account),
        savings=sorted(state.saved.items()),
        classes=sorted(described, key=lambda each: (-each.totals.jobs, each.id)),
        bans=controls.bans,
        troubles=state.troubles,
        batches=state.batches,
        analyses=state.analyses,
        pending=len(state.pending),
    )


def _why_not(evidence: Evidence, now: float) -> str:
    if evidence.watch.suspended:
        return "suspended"
    if any(until > now for until in evidence.quarantined.values()):
        return "quarantined"
    tallies = evidence.tallies.values()
    settled = any(len(tally.prompts) >= OWN_PROMPTS for tally in tallies) or (
        tallies and all(tally.diverged >= 3 for tally in tallies)
    )
    return "unproven" if settled else "learning"


def _way(way: str, tally: Tally, tolerance: float) -> WayReport:
    bound = bounds.upper_bound(
        [bounds.Stratum(1, tally.compared, tally.diverged)], max(tolerance, tally.divergence / 2)
    )
    each = tally.spend.times(1 / tally.compared)
    return WayReport(way, round(tally.compared), tally.divergence, bound, each.cost, each.seconds)


def _totals(account: Account) -> Totals:
    spends = (account.baseline, account.served, account.vetting, account.saved)
    baseline, served, vetting, saved = spends
    return Totals(
        account.jobs,
        account.offloaded,
        *(baseline.cost, served.cost, vetting.cost, saved.cost),
        *(baseline.seconds, served.seconds, vetting.seconds, saved.seconds),
    )
