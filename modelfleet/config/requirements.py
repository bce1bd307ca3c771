"""What a route, a key or a job may require of a plan, and the policy that ranks those that comply."""

import functools
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from modelfleet.config.base import Amount, Modality, Name, Role, Section
from modelfleet.config.parsing import nearest
from modelfleet.domain.privacy import BOUNDARIES, Boundary, Runtime

Share = Annotated[float, Field(ge=0, le=1)]
Criterion = Literal[
    "expected_cost",
    "dearest_cost",
    "latency",
    "usual_latency",
    "energy",
    "usual_energy",
    "pressure",
    "failure",
    "fallback_exposure",
    "runtime",
    "boundary",
    "nodes",
]


class Thresholds(Section):
    """Ceilings on a whole plan. One whose measure is unknown rules the plan out."""

    max_cost: Amount | None = None  # of the dearest path
    max_expected_cost: Amount | None = None
    max_latency: PositiveFloat | None = None  # seconds on the slowest path, queue wait included
    max_energy: NonNegativeFloat | None = None  # mWh on the hungriest path
    max_pressure: Share | None = None
    max_failure: Share | None = None
    max_fallback_exposure: Share | None = None


class Requirements(Thresholds):
    """Shared by routes, API keys and jobs. Where several set one, the tightest holds."""

    role: Role | None = None
    min_quality: Share | None = None  # in the role's benchmark
    min_context: PositiveInt | None = None  # tokens
    modalities: tuple[Modality, ...] = ()
    languages: tuple[Annotated[str, Field(pattern=r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8}){0,3}$")], ...] = Field(
        (), max_length=32
    )
    tools: bool = False
    output_format: Literal["json_object", "json_schema"] | None = None
    training: bool = True  # false: only providers that are declared not to train on content
    max_retention_days: NonNegativeInt | None = None


class Policy(Thresholds):
    """`[policies.NAME]`: thresholds, then an order of comparison. The models' names break the last tie."""

    order: tuple[Criterion, ...] = Field(min_length=1)
    runtime: Runtime = "local"  # the one that is preferred
    boundaries: tuple[Boundary, ...] = BOUNDARIES  # from the most preferred


class Weights(Section):
    """How vetted secondaries are ranked, each measure as a share of the primary's."""

    duration: NonNegativeFloat = 0
    cost: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _weighs_something(self) -> Self:
        if not self.duration and not self.cost:
            raise ValueError("give `duration` or `cost` a weight above zero")
        return self


class RoutePolicy(Requirements):
    """A route's requirements, and how it chooses among the plans that meet them."""

    policy: Name | None = None
    weights: Weights | None = None


_SHIPPED_ORDERS: dict[str, tuple[Criterion, ...]] = {
    "local_first": ("runtime", "expected_cost", "dearest_cost", "latency", "failure", "nodes"),
    "cheapest": ("expected_cost", "dearest_cost", "latency", "failure", "runtime", "nodes"),
    "fastest": ("usual_latency", "latency", "failure", "expected_cost", "dearest_cost", "runtime", "nodes"),
    "greenest": ("usual_energy", "energy", "pressure", "expected_cost", "dearest_cost", "latency", "nodes"),
}
DEFAULT_POLICY = "local_first"


@functools.cache
def _shipped(name: str) -> Policy:
    return Policy(order=_SHIPPED_ORDERS[name])


class FleetPolicies(Section):
    """Fleet-wide settings for selection."""

    policies: dict[Name, Policy] = Field({})

    def policy(self, name: str) -> Policy:
        """The fleet's own policy of that name, or else the shipped one. Raises ValueError."""
        if name in self.policies:
            return self.policies[name]
        if name not in _SHIPPED_ORDERS:
            raise ValueError(f"no policy is named {name!r}{nearest(name, {*self.policies, *_SHIPPED_ORDERS})}")
        return _shipped(name)

    @model_validator(mode="after")
    def _routes_name_known_policies(self) -> Self:
        for name, route in getattr(self, "routes", {}).items():
            try:
                self.policy(route.policy or DEFAULT_POLICY)
            except ValueError as error:
                raise ValueError(f"routes.{name}.policy: {error}") from None
        return self
