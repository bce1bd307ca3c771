"""A job's execution plan, and the outcomes of its nodes."""

from typing import Literal, TypeAlias

from msgspec import Struct

from modelfleet.domain.jobs import Json
from modelfleet.domain.money import Money, Usage

Trigger: TypeAlias = Literal[
    "ok",
    "invalid",  # a check turned the answer down
    "uncertain",  # too little confidence, or answers that disagree
    "transient",  # 5xx, 529, a reset connection, a cut stream, a reply that cannot be read
    "rate_limited",  # a 429 whose wait is short
    "unavailable",  # spent quota, a refused key, a long wait, an open breaker, a model that is down
    "timeout",  # silence
    "overflow",  # the prompt does not fit the context
    "rejected",  # a bad request or a policy refusal, which no other model should get
    "unknown",  # the worker died after the call had left
]
NodeKind: TypeAlias = Literal["first_try", "retry", "fallback", "validation", "fork"]
Step: TypeAlias = Literal[
    "answer",  # a model answers the request
    "validate",  # deterministic validators look at the answer
    "confidence",  # the answer's confidence is held against `Node.threshold`
    "review",  # another model looks at the answer
    "agree",  # a fork's join: the branches' answers must be the same
    "aggregate",  # a fork's join: consultants' claims are weighed
    "arbitrate",  # a model recommends among what was aggregated
]


class Edge(Struct, frozen=True, array_like=True):
    triggers: tuple[Trigger, ...]
    target: str
    chance: int  # in parts per million


class Node(Struct, frozen=True, omit_defaults=True):
    """One step of a plan. Where no edge matches its outcome, its path ends: in success only on `ok`.

    A fork first runs each of its `branches` to an end, side by side, and then its own step joins them.
    """

    id: str
    kind: NodeKind
    step: Step = "answer"
    model: str | None = None  # None: the router runs the step itself, at no cost
    cloud: bool = False
    hosts: tuple[str, ...] = ()  # the only hosts that may run it; empty means any
    release: str | None = None  # the release rule whose redacted part is all that this node sees
    max_output: int = 0  # the cap that is sent
    threshold: float | None = None
    expected: Money = 0
    ceiling: Money = 0
    edges: tuple[Edge, ...] = ()
    branches: tuple[str, ...] = ()

    @property
    def check(self) -> str | None:
        """The node that follows its success."""
        return next((edge.target for edge in self.edges if "ok" in edge.triggers), None)


class Plan(Struct, frozen=True):
    """A tree, stored with equal subtrees shared. No path meets a node twice, and branches share no node."""

    root: str
    nodes: dict[str, Node]
    dearest: Money


class Way(Struct, frozen=True, omit_defaults=True):
    """A way of serving a class: secondaries answer first, and the primary takes over where they fail."""

    models: tuple[str, ...]  # one, or two that must agree
    confidence: float | None = None  # the least confidence of a lone secondary's answer


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How a node ended. Holds no content."""

    trigger: Trigger
    code: str | None = None  # the job's error code, if its path ends here
    usage: Usage | None = None
    cost: Money = 0
    seconds: float = 0.0
    first_token: float | None = None
    retry_after: float | None = None
    host: str | None = None
    revision: str | None = None  # of the model that answered: see `Offer.revision`
    energy: float | None = None  # mWh
    ended: float = 0.0
    unread: bool = False  # a reviewer or an arbiter has replied, and the router has yet to conclude from it


class Proposal(Struct, frozen=True, omit_defaults=True):
    """What a model returned, in OpenAI's shape for the job's kind. Untrusted."""

    response: Json
    usage: Usage | None = None  # None is unknown, not zero
    confidence: float | None = None  # from 0 to 1, where the server gave log-probabilities
    citations: tuple[Json, ...] = ()
    first_token: float | None = None  # seconds


class Artifact(Struct, frozen=True, omit_defaults=True):
    """The sealed product of a node: an answer, or the reasons why it has none."""

    proposal: Proposal | None = None
    model: str | None = None  # whose answer the proposal is
    reasons: tuple[str, ...] = ()
    degraded: tuple[str, ...] = ()


class AttemptError(Exception):
    """A call to a model failed. The message may quote the provider, so it is stored sealed and never logged."""

    def __init__(
        self, trigger: Trigger, code: str, message: str, *, billable: bool, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.trigger = trigger
        self.code = code
        self.message = message
        self.billable = billable  # False only if nothing was sent, or the provider answered with an error status
        self.retry_after = retry_after
