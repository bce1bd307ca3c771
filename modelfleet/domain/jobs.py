"""A job: what anyone may know about it, and the content that stays sealed."""

from decimal import Decimal
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import Money, format_money
from modelfleet.domain.privacy import Boundary, Classification

Json: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["chat", "embedding", "rerank"]
State: TypeAlias = Literal["queued", "awaiting_approval", "running", "succeeded", "failed", "cancelled"]
Priority: TypeAlias = Literal["high", "normal", "low", "background"]
Purpose: TypeAlias = Literal["live", "replay", "judge", "canary", "qualification"]

FINAL_STATES = frozenset({"succeeded", "failed", "cancelled"})
ADMINISTRATOR = "admin"


class Job(Struct, frozen=True, omit_defaults=True):
    """What is fixed at submission and holds no content. Times are seconds since the epoch."""

    id: str
    route: str  # empty for a job that is pinned to a model outside any route
    kind: Kind
    created: float
    deadline: float
    boundary: Boundary  # the tightest of the route's, the key's and the classification's
    classification: Classification = "internal"
    key: str = ADMINISTRATOR  # the name of the API key that owns it
    priority: Priority = "normal"
    purpose: Purpose = "live"
    pin: str | None = None  # the one model that must serve it, with no fallback; never set by a caller over HTTP
    parent: str | None = None  # the job that it came from, and is erased with
    host: str | None = None  # the host that must run it: always set for a `device` job
    batch: str | None = None
    notify: str | None = None  # the notice that is sent when it ends
    stream: bool = False
    waiting: bool = False  # its caller is on the line, so it fails instead of waiting for a model that is down
    trace: str | None = None  # W3C traceparent


class Content(Struct, frozen=True, omit_defaults=True):
    """The sealed part of a job."""

    body: Json  # an OpenAI-shaped request, without its `fleet` key
    options: Json = {}  # the `fleet` key, as given; `JobOptions` reads it


class Failure(Struct, frozen=True, omit_defaults=True):
    code: str
    message: str
    retry_after: float | None = None  # seconds, where a provider has asked for a wait


class Result(Struct, frozen=True, omit_defaults=True):
    """Where a job stands, and once it has ended, how."""

    id: str
    state: State
    model: str | None = None  # the fleet.toml name of the model whose answer was served
    cost: Money = 0
    estimated: bool = False  # some call brought back no usage, and was charged at its ceiling
    response: Json | None = None
    error: Failure | None = None
    fallback: bool = False
    degraded: tuple[str, ...] = ()  # request fields that the model could not honour

    @property
    def usd(self) -> Decimal:
        return Decimal(format_money(self.cost))

    @property
    def text(self) -> str:
        """Raises the job's error, so that a failure is never taken for an empty answer."""
        return text_of(self.answer())

    def answer(self) -> Json:
        """The response. Raises FleetError if there is none."""
        if self.response is None:
            error = self.error or Failure("conflict", f"The job is still {self.state}.")
            raise FleetError(error.code, error.message, job=self.id, retry_after=error.retry_after)
        return self.response


def text_of(response: Json) -> str:
    """The text of a chat completion's first choice."""
    choices = response.get("choices")
    return (choices[0]["message"].get("content") or "") if choices else ""
