"""Documents, the rules that raise a classification, and the release rules that lower one."""

import re
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from modelfleet.config.base import Name, Pattern, Section
from modelfleet.domain.privacy import Classification

T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(lambda given: (given,) if isinstance(given, str) else given)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Detector = Literal["secrets", "personal", "email", "phone", "card", "iban", "national_id", "ip_address"]
CITED = "#cited"  # as a part: the sections that the answers under review cite
_MARKER_BYTES = 40
_WRAPPER_BYTES = 450


def _region(code: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    if code.upper() not in SUPPORTED_REGIONS:
        raise ValueError(f'{code[:20]!r} is not a country\'s ISO code, such as "GB" or "PL"')
    return code.upper()


def _citable(name: str) -> str:
    if mark := re.search(r'[\[\]<>"§#\x00-\x1f]', name):
        raise ValueError(f'a name stands inside citations, so it cannot hold {mark[0]!r} or any of [ ] < > " § #')
    return name


def _not_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("it is empty, so a model would answer without it. A scan needs its text extracted first")
    return text


class Document(Section):
    name: Annotated[Text, Field(max_length=100), AfterValidator(_citable)]
    text: Annotated[str, AfterValidator(_not_blank)] = Field(repr=False)
    classification: Classification


class Finder(Section):
    """What to look for in a text."""

    words: Several[Annotated[Text, Field(max_length=200)]] = Field((), max_length=10_000)  # or phrases
    patterns: Several[Pattern] = Field((), max_length=64)
    detect: Several[Detector] = ()
    # Where phone numbers without a country code are taken to be.
    regions: Several[Annotated[str, AfterValidator(_region)]] = Field(("US",), min_length=1, max_length=16)

    @model_validator(mode="after")
    def _finds_something(self) -> Self:
        if not (self.words or self.patterns or self.detect):
            raise ValueError("give `words`, `patterns` or `detect`")
        return self


class Rule(Finder):
    classification: Classification
    attachments: Literal["match", "ignore"] = "match"  # images, audio, files and token ids, which no rule can read


class Release(Section):
    """Lets one redacted part of a confidential job go to a consultant that could not see the job."""

    part: Text  # "document", or "document#section" by the section's number or title
    redact: Finder
    question: Text  # sent instead of the job's own messages
    classification: Literal["public", "internal"]

    @model_validator(mode="after")
    def _names_a_document(self) -> Self:
        if self.part.startswith("#") or self.part.endswith("#"):
            raise ValueError('`part` is a document\'s name, or "name#section"')
        return self


class JobDocuments(Section):
    documents: tuple[Document, ...] = Field((), max_length=256)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({document.name.casefold() for document in self.documents}) < len(self.documents):
            raise ValueError("two documents have the same name")
        return self

    @property
    def document_bytes(self) -> int:
        """The most bytes that the documents add to a prompt: any line may start a section, and so get a marker."""
        return sum(
            len(document.text.encode()) + _MARKER_BYTES * len(document.text.splitlines()) + _WRAPPER_BYTES
            for document in self.documents
        )


class RouteDocuments(Section):
    rules: tuple[Rule, ...] = ()
    releases: dict[Name, Release] = Field(default_factory=dict)
    scopes: dict[Name, Several[Text]] = Field(default_factory=dict)  # by model: the only parts that it is sent

    def parts_for(self, step: str, model: str | None) -> tuple[str, ...] | None:
        """The parts of a job's documents that a node is sent. None means all."""
        return self.scopes.get(model or "", (CITED,) if step == "arbitrate" else None)

    def scope(self, step: str, model: str | None, release: str | None) -> str:
        """What a model node sees, in words that come from fleet.toml alone."""
        if release:
            rule = self.releases[release]
            return f"only {rule.part}, redacted and released as {rule.classification} by rule {release}"
        parts = self.parts_for(step, model)
        named = ["the cited sections" if part == CITED else part for part in parts or ()]
        answers = {"review": ["the answer"], "arbitrate": ["the consultants' answers"]}.get(step, [])
        return ", ".join(["the messages", *answers, *(["all documents"] if parts is None else named)])
