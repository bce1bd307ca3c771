"""What an adapter offers. Requests and replies have OpenAI's shape on the fleet's side of it."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from msgspec import Struct

from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import Proposal

OnFrames: TypeAlias = Callable[[bytes], None]


class Encoded(Struct, frozen=True, array_like=True):
    """The exact request that a model is sent."""

    path: str
    body: bytes
    stream: bool  # whether the reply is asked for as a stream, whatever the job's caller wants
    degraded: tuple[str, ...] = ()  # request fields that the model cannot honour
    choices: int = 1  # how many answers it asks for


class Connection(Protocol):
    """One worker's line to one model."""

    async def call(self, kind: Kind, encoded: Encoded, timeouts: Timeouts, on_frames: OnFrames | None) -> Proposal:
        """Raises only AttemptError. Cancelling the task stops the model.

        `on_frames` gets whole chunk frames, and none before there is output: never `[DONE]`, an error or bare usage.
        """

    async def inspect(self) -> RuntimeFacts:
        """Health, capabilities and metrics. Never raises."""

    async def close(self) -> None: ...


class Adapter(Protocol):
    version: str  # changes when the same request would be sent differently

    def check(self, model: ModelSettings) -> None:
        """Raises FleetError for settings that it cannot work with."""

    def encode(self, model: ModelSettings, kind: Kind, body: Json, *, max_output: int, stream: bool) -> Encoded:
        """Pure. Always sends the cap, and raises FleetError for a field that it refuses."""

    def connect(self, model: ModelSettings) -> Connection: ...
