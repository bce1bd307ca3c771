"""What a simulated model is told to do, and what it records."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec import Struct

from modelfleet.domain.jobs import Json
from modelfleet.domain.money import Usage

FaultKind: TypeAlias = Literal[
    # An error status.
    "rate_limit",
    "quota",
    "unauthorized",
    "server_error",
    "overloaded",
    "overflow",
    "policy",
    "bad_request",
    "redirect",
    # No answer, or a broken one.
    "reset",
    "silence",
    "late",  # headers and keep-alive comments, but never a token
    "garbage",
    "cut",  # the connection drops
    "short",  # the body ends cleanly, without a finish reason
    "stall",
    "stream_error",
    # An odd answer that is still whole.
    "no_done",
    "no_usage",
    "comments",
    "split",  # every frame comes in several packets, cut inside characters
]


class Fault(Struct, frozen=True):
    kind: FaultKind
    after: int = 2  # tokens sent before a stream breaks
    hold: threading.Event | None = None  # the break waits until it is set
    retry_after: float | str | None = None
    location: str = "/moved"


class Reply(Struct, frozen=True):
    text: str = ""
    tool_calls: tuple[tuple[str, str], ...] = ()  # names, with their arguments as JSON
    usage: Usage | None = None  # by default, a token is a word
    confidence: float = 0.99  # each token's probability, when log-probabilities are asked for
    finish: str | None = None
    delay: float = 0.0  # seconds, on top of `first_token`


@dataclass(slots=True)
class Request:
    """One call for an answer. Times are seconds since the epoch."""

    path: str
    headers: dict[str, str]  # names in lower case
    raw: bytes
    body: Json
    started: float
    connection: int  # the caller's port
    ended: float | None = None
    abandoned: bool = False  # the caller hung up before the end

    @property
    def model(self) -> str:
        return str(self.body.get("model")).removesuffix(":local")

    @property
    def texts(self) -> list[str]:
        """The text of each message."""
        contents = (message.get("content") or "" for message in self.body.get("messages", ()))
        return [c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents]

    @property
    def prompt(self) -> str:
        """The text of the last message."""
        return "".join(self.texts[-1:])

    @property
    def tokens(self) -> int:
        """What counts against a context: a token for four characters."""
        return sum(map(len, self.texts)) // 4 + 1


@dataclass
class Behaviour:
    """One simulated model. Any field may be changed while the provider runs."""

    reply: str | Reply | Callable[[Request], str | Reply | Fault] = "Hello from the test provider."
    usage: Usage | None = None
    first_token: float = 0.0  # seconds
    inter_token: float = 0.0
    faults: list[Fault | FaultKind | None] = field(default_factory=list)  # one for each call to come
    fault: Fault | FaultKind | None = None  # for every call after those
    hold: threading.Event | None = None  # answers wait until it is set
    # What it says of itself.
    context: int | None = None  # a longer prompt is refused
    digest: str = "0" * 64
    quantisation: str = "Q8_0"
    template: str = "{{ .Prompt }}"
    size: int = 1  # bytes
    loaded: bool = True
    remote_host: str | None = None
    capabilities: tuple[str, ...] = ("completion", "tools", "vision")

    def next_fault(self) -> Fault | None:
        fault = self.faults.pop(0) if self.faults else self.fault
        return Fault(fault) if isinstance(fault, str) else fault
