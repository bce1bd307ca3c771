"""Runs one model's automatic qualification on one host: at first, when it goes stale, and for longer prompts."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TypeAlias

from msgspec import json
from msgspec.structs import replace

from modelfleet.adapters import Connection, adapter_for
from modelfleet.config.models import ModelSettings
from modelfleet.config.records import QualificationPolicy
from modelfleet.config.routes import Timeouts
from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import PENDING, Declined, RuntimeFacts
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import AttemptError, Proposal
from modelfleet.registry import general
from modelfleet.registry.qualification import GENERAL, Binding, Qualification, Span, expiry
from modelfleet.registry.suites import current_binding
from modelfleet.store import registry
from modelfleet.store.connection import Store
from modelfleet.telemetry import logs

# Holds the model's turn at its runtime, and gives a way to read the binding afresh.
Turn: TypeAlias = Callable[[], AbstractAsyncContextManager[Callable[[], Awaitable[Binding]]]]

_TIMEOUTS = Timeouts(first_token=600, total=660)  # it may have to load the model first
_BYTES_PER_TOKEN = 3
_LONGEST = 2**20  # tokens
_LONGEST_PAUSE = 15  # seconds between tries of a qualification that did not pass


class Qualifier:
    def __init__(
        self, store: Store, host: str, name: str, model: ModelSettings, connection: Callable[[], Connection]
    ) -> None:
        self.result: Qualification | None = None
        self.task: asyncio.Task[None] | None = None
        self._store = store
        self._host = host
        self._name = name
        self._model = model
        self._connection = connection
        self._extending: asyncio.Task[AttemptError | None] | None = None
        self._pause = 0.0
        self._next_try = 0.0

    def exclusion(self, binding: Binding, now: float) -> str | None:
        code = self.result.exclusion(_general(binding), now) if self.result else PENDING
        return PENDING if code == "qualification_stale" else code

    def start(
        self,
        binding: Binding,
        facts: RuntimeFacts,
        policy: QualificationPolicy,
        turn: Turn,
    ) -> None:
        """Unless it is under way, or failed a moment ago."""
        due = self.exclusion(binding, self._store.now()) == PENDING or time.monotonic() >= self._next_try
        if due and (self.task is None or self.task.done()):
            self.task = asyncio.create_task(self._qualify(_general(binding), facts, policy, turn))

    def try_soon(self) -> None:
        self._pause = self._next_try = 0

    def close(self) -> None:
        for task in filter(None, (self.task, self._extending)):
            task.cancel()

    async def settled(self, timeout: float) -> None:
        if self.task and not self.task.done():
            await self._outlast(self.task, timeout)

    async def cover(self, prompt_bytes: int, timeout: float) -> None:
        """Measure as long a context as a prompt needs. Raises AttemptError where that fails."""
        while size := self._next_size(prompt_bytes):
            if self._extending is None or self._extending.done():
                self._extending = asyncio.create_task(self._extend(size))
            await self._outlast(extending := self._extending, timeout)
            if extending.cancelled():
                raise Declined
            if outage := extending.result():
                raise outage
        known = self.result and self.result.span
        if known and known.fails_at and not known.refuses and _tokens(prompt_bytes, known) > known.tried:
            message = f"{self._name} loses text or fails on prompts of more than about {known.stable} tokens."
            raise AttemptError("overflow", "context_length_exceeded", message, billable=False)

    async def _outlast(self, probing: asyncio.Task[object], timeout: float) -> None:
        """An attempt gives up on a probe as it would on its own first token. The probe goes on, for the next one."""
        await asyncio.wait([probing], timeout=timeout)
        if not probing.done():
            message = f"{self._name} has not answered its host's probe within {timeout:g} s."
            raise AttemptError("timeout", "provider_timeout", message, billable=False)

    async def _extend(self, size: int) -> AttemptError | None:
        if (before := self.result) and before.span:
            try:
                span = await general.extend(self._call, before.kind, before.span, size)
            except AttemptError as outage:
                return outage
            if self.result is before:
                await self._keep(replace(before, span=span))
        return None

    def _next_size(self, prompt_bytes: int) -> int | None:
        if not (self.result and (span := self.result.span)) or span.fails_at:
            return None
        limit = self.result.binding.context or _LONGEST
        needed = min(_tokens(prompt_bytes, span), limit)
        return min(max(needed, 2 * span.tried), limit) if needed > span.tried else None

    async def _qualify(
        self,
        binding: Binding,
        facts: RuntimeFacts,
        policy: QualificationPolicy,
        turn: Turn,
    ) -> None:
        result = Qualification(self._name, GENERAL, binding, "qualified", expiry(policy, self._store.now()))
        try:
            # A function in this process may have effects, and cannot cut a prompt short unseen.
            if self._model.adapter != "python":
                async with turn() as rebind:
                    kind, span = await general.first_answers(self._call, self._kinds(facts), self._model.concurrency)
                    # A runtime that loads on demand tells its context only now.
                    if facts.loaded is False:
                        result = replace(result, binding=(binding := _general(await rebind())))
                    size = min(general.FIRST_SIZE, binding.context or _LONGEST)
                    result = replace(result, kind=kind, span=await general.extend(self._call, kind, span, size))
            self.try_soon()
        except AttemptError as error:
            refused = error.trigger in ("rejected", "overflow")
            detail = f"its probe ended in {error.code} ({error.trigger})"
            result = replace(result, verdict="rejected" if refused else "inconclusive", detail=detail)
            self._pause = min(2 * self._pause + 1, _LONGEST_PAUSE)
            self._next_try = time.monotonic() + self._pause
        logs.event("qualification", model=self._name, host=self._host, state=result.verdict)
        await self._keep(result)

    def _kinds(self, facts: RuntimeFacts) -> tuple[Kind, ...]:
        if "reranker" in self._model.roles:
            return ("rerank",)
        if "embedding" in self._model.roles:
            return ("embedding",)
        return facts.kinds or ("chat", "embedding", "rerank")

    async def _call(self, kind: Kind, body: Json) -> Proposal:
        try:
            encoded = adapter_for(self._model.adapter).encode(
                self._model, kind, {"model": self._name, **body}, max_output=general.REPLY, stream=False
            )
            return await self._connection().call(kind, encoded, _TIMEOUTS, None)
        except FleetError as error:
            raise AttemptError("rejected", error.code, error.message, billable=False) from None

    async def _keep(self, result: Qualification) -> None:
        self.result = result
        with suppress(FleetError):  # it would only be run again after a restart
            await registry.save_qualification(self._store, self._host, self._name, GENERAL, json.encode(result))


def _general(binding: Binding) -> Binding:
    return current_binding(GENERAL, general.SUITE, binding)


def _tokens(prompt_bytes: int, span: Span) -> int:
    return prompt_bytes // _BYTES_PER_TOKEN + (span.overhead or 0)
