"""What an API key may do."""

from pydantic import PositiveInt, field_validator

from modelfleet.config.base import Budget, Name
from modelfleet.config.requirements import Requirements
from modelfleet.domain.jobs import ADMINISTRATOR
from modelfleet.domain.privacy import Boundary


class KeySettings(Requirements):
    name: Name
    routes: tuple[Name, ...] | None = None  # None means all
    boundary: Boundary = "cloud"
    budget: Budget | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None

    @field_validator("name")
    @classmethod
    def _not_the_administrators(cls, name: str) -> str:
        if name.lower() == ADMINISTRATOR:
            raise ValueError(f"{name!r} is the administrator's name. Choose another")
        return name
