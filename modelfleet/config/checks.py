"""Validators, triage and consultation."""

import functools
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator
from pydantic_core import SchemaError, SchemaValidator, core_schema

from modelfleet.config.base import Name, Pattern, Section
from modelfleet.config.documents import Finder, JobDocuments, RouteDocuments, Several, Text
from modelfleet.config.parsing import nearest
from modelfleet.config.schemas import compile_schema
from modelfleet.domain.jobs import Json
from modelfleet.domain.plans import Way

_INSTRUCTION_BYTES = 1500
_CONSTRAINT = re.compile(
    r"type|required|enum|const|\$ref|not|if|pattern|format|\w+Of|(?:min|max).*|.*(?i:properties|items)"
)


def _compiles(schema: Json) -> Json:
    compile_schema(schema)
    # JSON Schema ignores what it does not know, so an example or a wrapper would let every answer pass.
    if schema and not any(map(_CONSTRAINT.fullmatch, schema)):
        raise ValueError(
            "it has no `type` or `properties`, so it checks nothing. Give the JSON schema itself, unwrapped"
        )
    return schema


class Validation(Section):
    json_schema: Annotated[Json, AfterValidator(_compiles)] | None = Field(None, alias="schema")
    min_chars: PositiveInt | None = None
    max_chars: PositiveInt | None = None
    pattern: Pattern | None = None
    labels: Several[Text] | None = Field(None, min_length=1)
    tools: bool = True  # tool calls must name an offered tool, and fit its schema
    citations: bool | Literal["required"] = False
    forbid: Finder | None = None
    function: Text | None = None  # an entry point in `modelfleet.validators`, or "module:function"
    review: Name | None = None  # a model that must accept the answer
    review_for: Annotated[Text, Field(max_length=4000)] = "whether it is correct and complete"

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.min_chars and self.max_chars and self.min_chars > self.max_chars:
            raise ValueError("`min_chars` is above `max_chars`, so no answer could pass")
        if "review_for" in self.model_fields_set and not self.review:
            raise ValueError("`review_for` needs `review`, the model that reviews")
        return self

    def matches(self, pattern: str, text: str) -> bool:
        return re.search(pattern, text) is not None


class JobValidation(Validation):
    """Comes from a caller, so it imports nothing, and its patterns run in linear time."""

    @model_validator(mode="after")
    def _harmless(self) -> Self:
        if self.function and ":" in self.function:
            raise ValueError("a job can name only a function that is installed under `modelfleet.validators`")
        for pattern in (self.pattern or "", *(self.forbid.patterns if self.forbid else ())):
            try:
                _linear(pattern)
            except SchemaError:
                raise ValueError("a job's patterns cannot be huge, look around or refer back") from None
        return self

    def matches(self, pattern: str, text: str) -> bool:
        return _linear(pattern).isinstance_python(text)


@functools.lru_cache(maxsize=128)
def _linear(pattern: str) -> SchemaValidator:
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


class Triage(Section):
    """A fast model answers first, and the primary gets what it is unsure of."""

    model: Name
    confidence: float = Field(0.8, gt=0, le=1)


class Consultation(Section):
    models: tuple[Name, ...] = Field(min_length=2, max_length=8)
    arbiter: Name | None = None
    releases: dict[Name, Name] = Field(
        default_factory=dict
    )  # by consultant: the release rule whose part is all that it sees

    @model_validator(mode="after")
    def _independent(self) -> Self:
        if len(set(self.models)) < len(self.models):
            raise ValueError("`models` names a model twice")
        if self.arbiter in self.models:
            raise ValueError(f"{self.arbiter!r} would judge its own answer. Name another model as `arbiter`")
        if stray := next((name for name in self.releases if name not in self.models), None):
            raise ValueError(f"`releases`: {stray!r} is not a consultant{nearest(stray, self.models)}")
        return self


class JobChecks(JobDocuments):
    validation: JobValidation | None = Field(None, alias="validate")


class RouteChecks(RouteDocuments):
    validation: Validation | None = Field(None, alias="validate")
    triage: Triage | None = None
    consult: Consultation | None = None
    candidate: bool = False  # marks each result as one for a person to decide on

    @property
    def checking_models(self) -> tuple[str, ...]:
        named = [self.validation and self.validation.review, self.triage and self.triage.model]
        if self.consult:
            named += [*self.consult.models, self.consult.arbiter]
        return tuple(name for name in named if isinstance(name, str))

    @property
    def way(self) -> Way | None:
        return Way((self.triage.model,), self.triage.confidence) if self.triage else None

    def validations(self, job: JobChecks) -> tuple[Validation, ...]:
        """A job's validators run as well as its route's, never instead."""
        return tuple(given for given in (self.validation, job.validation) if given)

    def reviewers(self, job: JobChecks) -> tuple[str, ...]:
        return tuple(dict.fromkeys(given.review for given in self.validations(job) if given.review))

    def validates(self, job: JobChecks) -> bool:
        """Whether each answer goes through a `validate` node, which also marks it and refers to its artifacts."""
        return bool(self.validation or job.validation or job.documents or self.candidate)

    def added_bytes(self, step: str, model: str | None, release: str | None, job: JobChecks) -> int:
        """The most bytes of instructions that a node's prompt gains, apart from documents and answers."""
        if step == "answer" and not (self.consult or job.documents):
            return 0
        asked = [given.review_for for given in self.validations(job) if step == "review" and given.review == model]
        if release:
            asked.append(self.releases[release].question)
        return _INSTRUCTION_BYTES + len(" ".join(asked).encode())

    def check_beside(self, primary: str | None, fallbacks: tuple[str, ...], secondaries: tuple[str, ...]) -> None:
        """Raises ValueError where these settings do not fit the models that answer on the route."""
        answering = (primary, *fallbacks, *secondaries, self.triage and self.triage.model)
        reviewer = self.validation and self.validation.review
        if reviewer and reviewer in answering:
            raise ValueError(f"{reviewer!r} would review its own answers. Name another model in `validate.review`")
        if self.triage and (secondaries or self.triage.model == primary):
            raise ValueError("`triage` needs a model other than the primary, and a route without `secondaries`")
        if self.consult and (any(answering) or reviewer):
            raise ValueError("`consult` stands instead of `primary`, `fallbacks`, `secondaries`, `triage` and `review`")
        for rule in self.consult.releases.values() if self.consult else ():
            if rule not in self.releases:
                raise ValueError(f"no release rule is named {rule!r}{nearest(rule, self.releases)}")
        named = [name for name in (*answering, *self.checking_models) if isinstance(name, str)]
        if stray := next((name for name in self.scopes if name not in named), None):
            raise ValueError(f"`scopes`: {stray!r} is not a model of this route{nearest(stray, named)}")
