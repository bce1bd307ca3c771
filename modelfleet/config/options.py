"""The `fleet` key of a request: options for one job, which can only tighten its route."""

from typing import Literal

from pydantic import Field, PositiveFloat

from modelfleet.config.checks import JobChecks
from modelfleet.config.notices import JobNotices
from modelfleet.config.parsing import parse
from modelfleet.config.requirements import Requirements
from modelfleet.domain.jobs import Json
from modelfleet.domain.privacy import Boundary, Classification


class JobOptions(Requirements, JobChecks, JobNotices):
    classification: Classification | None = None
    boundary: Boundary | None = None
    deadline: PositiveFloat | None = None  # seconds from submission
    priority: Literal["high", "normal", "low"] = "normal"
    label: str | None = Field(None, alias="class", max_length=200)


_DEFAULTS = JobOptions()


def read_options(given: Json) -> JobOptions:
    return parse(JobOptions, given, code="invalid_request", within=("fleet",)) if given != {} else _DEFAULTS
