"""`[routes.NAME]`: what a caller names as `model`."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from modelfleet.config.base import Amount, Budget, Name, Section
from modelfleet.config.checks import RouteChecks
from modelfleet.config.requirements import RoutePolicy
from modelfleet.config.vetting import RouteVetting
from modelfleet.domain.privacy import Boundary


class Timeouts(Section):
    """Seconds, for one attempt."""

    first_token: PositiveFloat = 60
    idle: PositiveFloat = 30
    total: PositiveFloat = 600


class RouteSettings(RoutePolicy, RouteVetting, RouteChecks):
    primary: Name | None = None  # or a `role`
    fallbacks: tuple[Name, ...] = Field((), max_length=8)
    retries: int = Field(2, ge=0, le=8)
    boundary: Boundary = "fleet"
    cloud_fallback: Literal["ask", "allow"] = "ask"
    on_unknown: Literal["continue", "fail"] = "continue"
    budget: Budget | None = None
    approve_above: Amount | None = None  # a job whose dearest path costs more needs an approval
    approve_tools: tuple[str, ...] = ()  # so does a job that offers one of these tools
    timeouts: Timeouts = Timeouts()

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if self.primary is None and self.role is None and self.consult is None:
            raise ValueError("needs a `primary` or a `role`")
        if self.vetted and (self.primary is None or self.primary in (*self.secondaries, *self.canaries)):
            raise ValueError("`secondaries` and `canaries` are compared with a `primary`, which cannot be among them")
        self.check_beside(self.primary, self.fallbacks, (*self.secondaries, *self.canaries))
        return self

    @property
    def named_models(self) -> tuple[str, ...]:
        primary = (self.primary,) if self.primary else ()
        return (*primary, *self.fallbacks, *self.vetting_models, *self.checking_models)
