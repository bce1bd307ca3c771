"""Keeps what is known of one model's runtime up to date."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from modelfleet.adapters import Connection
from modelfleet.config.models import ModelSettings
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.probes.runtime import Location, locate
from modelfleet.probes.weights import digest_of

_INSPECT_EVERY = 1.5  # seconds, while all is well; each time adds to the runtime's own log
_LOCATE_EVERY = 60  # seconds


class Inspector:
    def __init__(self, model: ModelSettings, connection: Callable[[], Connection], clock: Callable[[], float]) -> None:
        self.facts = RuntimeFacts()
        self.location = Location("unresolved")
        self.taken: float | None = None
        self.answered = False  # at least once
        self._model = model
        self._connection = connection
        self._clock = clock
        self._located = 0.0
        self._task: asyncio.Task[None] | None = None

    @property
    def due(self) -> bool:
        return self.taken is None or bool(self.facts.fault) or self._clock() - self.taken > _INSPECT_EVERY

    def refresh(self) -> asyncio.Task[None]:
        """The inspection that is under way, or else a new one."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._inspect())
        return self._task

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _inspect(self) -> None:
        located = self.location.place == "unresolved" or self._clock() - self._located > _LOCATE_EVERY
        if located:
            await self._locate()
        if self.location.place in ("public", "unresolved"):
            facts = RuntimeFacts(fault="runtime_unreachable")  # it is not even asked
        else:
            facts = await self._connection().inspect()
        # A runtime that came back may listen elsewhere, and one that loaded a model has chosen its accelerator.
        if not located and not facts.fault and (self.facts.fault or facts.loaded != self.facts.loaded):
            await self._locate()
        if not facts.fault:
            facts = await self._with_weights(facts)
        # An outage is no change of version, so the last facts stand.
        self.facts = replace(self.facts, fault=facts.fault) if facts.fault else facts
        self.answered |= not facts.fault
        self.taken = self._clock()

    async def _locate(self) -> None:
        self.location = await asyncio.to_thread(locate, self._model.url)
        self._located = self._clock()

    async def _with_weights(self, facts: RuntimeFacts) -> RuntimeFacts:
        told = Path(self.location.folder, facts.weights) if facts.weights and self.location.on_machine else None
        if (path := Path(self._model.weights) if self._model.weights else told) is None:
            return facts
        facts = replace(facts, weights=str(path))
        try:
            return facts if facts.digest else replace(facts, digest=await asyncio.to_thread(digest_of, path))
        except OSError:
            # Weights that were hashed before must not pass for unchanged once they cannot be read.
            return replace(facts, fault="model_missing") if self._model.weights or self.facts.digest else facts
