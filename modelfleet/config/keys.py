"""What an API key may do."""

from pydantic import PositiveInt

from modelfleet.config.base import Budget, Name
from modelfleet.config.requirements import Requirements
from modelfleet.domain.privacy import Boundary


class KeySettings(Requirements):
    name: Name
    routes: tuple[Name, ...] | None = None  # None means all
    boundary: Boundary = "cloud"
    budget: Budget | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None
