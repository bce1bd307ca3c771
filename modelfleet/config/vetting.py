"""How a route's secondaries are vetted."""

from pydantic import Field

from modelfleet.config.base import Name, Pattern, Section


class RouteVetting(Section):
    secondaries: tuple[Name, ...] = ()
    tolerance: float = Field(0.05, gt=0, lt=1)
    answer: Pattern | None = None

    @property
    def vetting_models(self) -> tuple[str, ...]:
        return self.secondaries
