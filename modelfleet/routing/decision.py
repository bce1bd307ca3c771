"""What the planner decided for a job, and why. Holds no content."""

import hashlib
from typing import TypeAlias

import msgspec
from msgspec import Struct

from modelfleet.domain.jobs import Failure
from modelfleet.domain.money import Money
from modelfleet.domain.plans import Plan, Way
from modelfleet.domain.privacy import Boundary
from modelfleet.routing.needs import Needs

# Of a host's measures, on a path with no local node. It ranks before any reading, and keeps any threshold.
NOT_APPLICABLE = -1.0


class Exclusion(Struct, frozen=True, array_like=True):
    model: str
    code: str


class Measures(Struct, frozen=True, omit_defaults=True):
    """What a plan takes besides money. The usual path is the one on which nothing goes wrong. None is unknown."""

    failure: float
    fallback_exposure: float  # the chance that a fallback runs
    latency: float | None = None  # seconds on the slowest path
    usual_latency: float | None = None
    energy: float | None = None  # mWh on the hungriest path
    usual_energy: float | None = None
    pressure: float | None = None  # on the busiest host


class Rival(Struct, frozen=True):
    """The plan that came second."""

    models: tuple[str, ...]
    expected: Money  # to the picodollar
    dearest: Money
    measures: Measures


class Decision(Struct, frozen=True, omit_defaults=True):
    plan: Plan | None = None
    refusal: Failure | None = None
    may_wait: bool = False  # refused only because models are down, or their evidence is not in yet
    route: str = ""
    primary: str | None = None  # the route's, or the model that won where it names none
    way: Way | None = None  # the vetted way that the plan follows
    boundary: Boundary = "device"
    needs: Needs = Needs()
    scoped: bool = False  # its nodes may each see a different part of the content
    policy: str | None = None
    rule: str | None = None  # the criterion that decided, or the reason why there was no contest
    measures: Measures | None = None
    rival: Rival | None = None
    exclusions: tuple[Exclusion, ...] = ()
    dropped: tuple[str, ...] = ()  # the retries and fallbacks given up, last first
    dropped_for: str | None = None  # the threshold that asked for it, or `budget`


Fingerprints: TypeAlias = dict[str, str]


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()


def fingerprint_of_plan(plan: Plan) -> str:
    """Covers what may run and cost, but not the estimates and hosts that move with every renewal of evidence."""
    return fingerprint(
        {
            node.id: (
                (node.kind, node.step, node.model, node.cloud, node.release, node.max_output, node.threshold),
                (node.ceiling, node.branches, [(edge.triggers, edge.target) for edge in node.edges]),
            )
            for node in plan.nodes.values()
        }
    )


def fingerprints_of(decision: Decision) -> Fingerprints:
    """Those that the decision alone determines."""
    made = {"requirements": fingerprint((decision.boundary, decision.needs))}
    if decision.plan:
        made["plan"] = fingerprint_of_plan(decision.plan)
    return made | {"decision": fingerprint((made, decision.primary, decision.policy, decision.refusal))}
