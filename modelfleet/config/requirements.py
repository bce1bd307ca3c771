"""What a route, a key or a job may require of a plan, and the policy that ranks those that comply."""

from modelfleet.config.base import Amount, Role, Section


class Requirements(Section):
    """Shared by routes, API keys and jobs. Where several set one, the tightest holds."""

    role: Role | None = None
    max_cost: Amount | None = None


class RoutePolicy(Requirements):
    """A route's requirements, and how it chooses among the plans that meet them."""


class FleetPolicies(Section):
    """Fleet-wide settings for selection."""
