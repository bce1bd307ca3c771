"""What an operator is asked to approve. None of it holds content."""

from typing import Literal, TypeAlias

from msgspec import Struct

from modelfleet.domain.plans import Trigger

Subject: TypeAlias = Literal["money", "cloud", "use"]  # `use` is that of a marked model or tool
Verdict: TypeAlias = Literal["granted", "denied"]


class Outgoing(Struct, frozen=True):
    """What some cloud nodes of a plan would be sent. Answers that do not exist yet are in its scope only."""

    nodes: tuple[str, ...]
    model: str
    endpoint: str
    scope: str
    size: int
    digest: str


class Challenge(Struct, frozen=True):
    """Its id is a digest of the other fields, so a grant fits this challenge and no other."""

    id: str
    subject: Subject
    job: str
    route: str
    key: str
    batch: str | None
    reason: str
    dearest: str  # USD
    fingerprints: dict[str, str]
    manifest: tuple[Outgoing, ...]
    triggers: tuple[Trigger | Literal["start"], ...]  # what leads to a cloud node
    expires: float

    def covers(self, node: str, endpoint: str, scope: str) -> bool:
        return any(node in part.nodes and (part.endpoint, part.scope) == (endpoint, scope) for part in self.manifest)


class Approval(Challenge, frozen=True):
    """A challenge, and what became of it."""

    state: Literal["pending", "granted", "consumed", "denied", "lapsed"]
