"""Validators, documents and consultation."""

from pydantic import Field

from modelfleet.config.base import Name, Pattern, Section


class Validation(Section):
    pattern: Pattern | None = None
    review: Name | None = None  # a model that must accept the answer


class Consultation(Section):
    models: tuple[Name, ...]
    arbiter: Name | None = None
    releases: dict[Name, Name] = {}  # by consultant: the release rule whose part is all that it sees


class JobChecks(Section):
    validation: Validation | None = Field(None, alias="validate")


class RouteChecks(Section):
    validation: Validation | None = Field(None, alias="validate")
    consult: Consultation | None = None

    @property
    def checking_models(self) -> tuple[str, ...]:
        named = [self.validation and self.validation.review]
        if self.consult:
            named += [*self.consult.models, self.consult.arbiter]
        return tuple(name for name in named if isinstance(name, str))
