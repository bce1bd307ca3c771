"""How a route's secondaries are vetted."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from modelfleet.config.base import Name, Pattern, Section

Fraction = Annotated[float, Field(gt=0, lt=1)]


class Vetting(Section):
    """`[routes.NAME.vetting]`: what few routes need to change."""

    collect_window: float = Field(0.02, ge=0, le=60)  # seconds from a batch's first sample to its close
    analyse_window: float = Field(0.02, ge=0, le=3600)  # seconds from the latest batch to the analysis
    # Vetting may put a route behind by the greater of these: so many of the primary's jobs, or this share of its bill.
    stake: PositiveInt = 300
    max_loss: Fraction = 0.02
    audit_lag: int = Field(140, ge=70)  # jobs that a router may offload in a class past its last good audit
    least_pace: PositiveInt = 16  # of a batch's jobs, so many may always be under way
    quarantine: PositiveFloat = 3600  # seconds until a secondary that lost a class gets a new trial
    confidences: tuple[Fraction, ...] | None = Field(
        None, max_length=4
    )  # thresholds to try; unset, on local models only
    max_classes: PositiveInt = 10_000


class RouteVetting(Section):
    secondaries: tuple[Name, ...] = ()
    canaries: tuple[Name, ...] = ()  # compared like secondaries, and never served
    mode: Literal["active", "shadow"] = "active"
    tolerance: Fraction = 0.05
    answer: Pattern | None = None
    compare: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None  # "module:function", given two texts
    judge: Name | None = None  # of free text; the primary unless set
    classes: dict[Name, Pattern] = Field(default_factory=dict)  # the first pattern found names the class
    vetting: Vetting = Vetting()

    @property
    def vetted(self) -> bool:
        return bool(self.secondaries or self.canaries)

    @property
    def vetting_models(self) -> tuple[str, ...]:
        return (*self.secondaries, *self.canaries, *([self.judge] if self.judge else []))
