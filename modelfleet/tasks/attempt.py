"""Carrying out an attempt: claim it, call the model, and report what came of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import json
from msgspec.structs import replace

from modelfleet.adapters import Connection
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.evidence import Declined
from modelfleet.domain.jobs import Purpose
from modelfleet.domain.money import format_money
from modelfleet.domain.plans import Artifact, AttemptError, Outcome, Proposal
from modelfleet.gate.dispatch import dispatch
from modelfleet.gate.refusals import Refusal
from modelfleet.registry.hosted import Run
from modelfleet.registry.live import LiveOutcomes
from modelfleet.store import attempts
from modelfleet.store.attempts import Claim, Delivery
from modelfleet.store.connection import Store, patiently
from modelfleet.store.sealing import Key
from modelfleet.store.secrets import Secrets
from modelfleet.store.settings import PublishedSettings
from modelfleet.tasks.envelope import Envelope, unseal
from modelfleet.telemetry import logs, tracing

_DEFAULT_TIMEOUTS = Timeouts()
_WRITE_EVERY = 0.025  # seconds: each write of a stream costs a sync in the store and a read in the front


class Placement(Protocol):
    """What a worker's evidence loop does round a call."""

    def running(
        self, name: str, *, purpose: Purpose, prompt_bytes: int, timeout: float
    ) -> AbstractAsyncContextManager[Run]: ...

    def revision(self, name: str) -> str | None: ...


class Attempts:
    """Those of one worker."""

    def __init__(
        self,
        store: Store,
        secrets: Secrets,
        published: PublishedSettings,
        live: LiveOutcomes,
        placement: Placement,
        connection: Callable[[str], Connection],
    ) -> None:
        self._store = store
        self._secrets = secrets
        self._published = published
        self._live = live
        self._placement = placement
        self._connection = connection
        self._cloud = secrets.role == "cloud"
        self._leased: dict[str, asyncio.Task[object]] = {}

    async def claim_next(self, queues: tuple[str, ...], most: int) -> list[Delivery]:
        return await attempts.claim_next(self._store, queues, most, self._published.current.limits.lease)

    async def give_back(self, delivery: Delivery) -> None:
        await Claim(self._store, delivery.attempt, delivery.claimant, self._published.current.limits.lease).withdraw()

    async def run(self, attempt: str, delivery: Delivery, free_slot: Callable[[], None]) -> None:
        claimant = delivery.claimant or attempts.new_claimant()
        claim = Claim(self._store, attempt, claimant, self._published.current.limits.lease)
        if (sealed := delivery.envelope or await (claim.peek() if self._cloud else claim.take())) is None:
            return None
        told = unseal(self._secrets, attempt, sealed)
        if told.settings != self._published.version:
            await patiently(self._published.refresh)
        if told.settings != self._published.version:  # it was encoded for a model that may have changed since
            return await claim.withdraw()
        model, key = self._published.current.models[told.model], Key(told.secret)
        try:
            outcome, artifact, estimated = await self._call(claim, told, model, key)
        except Declined:
            return await claim.withdraw()
        except Refusal as refusal:
            if refusal.outdated:
                return await claim.withdraw()
            if refusal.reason in ("spent", "error"):
                return None
            outcome = Outcome("rejected", refusal.code, ended=self._store.now())
            artifact, estimated = Artifact(model=told.model, reasons=(refusal.message,)), False
        finally:
            if self._leased.get(attempt) is asyncio.current_task():  # else this was a repeated message
                del self._leased[attempt]
        free_slot()
        if told.workload:
            self._live.add_attempt(told.workload, told.model, outcome, checked=told.checked)
        return await claim.report(outcome, key.seal(json.encode(artifact), "artifact"), estimated=estimated)

    async def renew(self) -> None:
        """Keep the leases, and stop the calls that have lost theirs."""
        if self._leased:
            for lost in await attempts.renew(self._store, self._leased, self._published.current.limits.lease):
                if task := self._leased.pop(lost, None):
                    task.cancel()

    async def _call(
        self, claim: Claim, told: Envelope, model: ModelSettings, key: Key
    ) -> tuple[Outcome, Artifact, bool]:
        route = self._published.current.routes.get(told.route)
        timeouts = route.timeouts if route else _DEFAULT_TIMEOUTS
        stream = _Stream(claim, key) if told.live else None
        started, run = time.monotonic(), Run()

        async def send(path: str, body: bytes) -> Proposal:
            nonlocal started, run
            self._leased[claim.attempt] = asyncio.current_task()  # type: ignore[assignment]
            encoded = replace(told.encoded, path=path, body=body)
            async with self._placement.running(
                told.model, purpose=told.purpose, prompt_bytes=told.prompt_bytes, timeout=timeouts.first_token
            ) as run:
                started = time.monotonic()
                return await self._connection(told.model).call(
                    told.kind, encoded, timeouts, stream.add if stream else None
                )

        name = f"{told.kind} {told.model}"
        with tracing.span(
            name,
            parent=told.trace,
            attempt=claim.attempt,
            kind=told.kind,
            model=told.model,
            adapter=model.adapter,
            host=self._secrets.host,
        ) as span:
            reply: Proposal | AttemptError
            try:
                reply = await (
                    self._gate(claim, told, model, send) if model.cloud else send(told.encoded.path, told.encoded.body)
                )
            except AttemptError as error:
                reply = error
            outcome, artifact, estimated = _settle(told, model, reply)
            outcome = replace(
                outcome,
                seconds=time.monotonic() - started,
                host=self._secrets.host,
                revision=self._placement.revision(told.model),
                energy=run.energy,
                ended=self._store.now(),
            )
            if tracing.enabled():
                span.set(trigger=outcome.trigger, code=outcome.code, cost=format_money(outcome.cost))
                if usage := outcome.usage:
                    span.set(
                        input_tokens=usage.input + usage.cached_input + usage.cache_write, output_tokens=usage.output
                    )
        if outcome.code in ("provider_quota_spent", "provider_key_refused"):
            logs.warning("provider_refused", model=told.model, code=outcome.code)
        if stream:
            await stream.flushed()
        return outcome, artifact, estimated

    async def _gate(
        self, claim: Claim, told: Envelope, model: ModelSettings, send: Callable[[str, bytes], Awaitable[Proposal]]
    ) -> Proposal:
        if told.pass_ is None:
            raise Refusal("forged")
        digest, body = told.pass_.permit.manifest.hex(), told.encoded.body
        with tracing.span("gate", attempt=claim.attempt, model=told.model):
            return await dispatch(
                self._secrets,
                self._store,
                told.pass_,
                attempt=claim.attempt,
                node_id=told.node,
                model_name=told.model,
                model=model,
                path=told.encoded.path,
                body=body,
                consume=lambda permit: claim.spend(permit, digest, len(body)),
                send=send,
            )


def _settle(told: Envelope, model: ModelSettings, reply: Proposal | AttemptError) -> tuple[Outcome, Artifact, bool]:
    """A call that may have been billed and brought back no usage costs its ceiling, marked as estimated."""
    ceiling = int(told.ceiling)
    if isinstance(reply, AttemptError):
        cost = ceiling if reply.billable and model.cloud else 0
        outcome = Outcome(reply.trigger, reply.code, cost=cost, retry_after=reply.retry_after)
        return outcome, Artifact(model=told.model, reasons=(reply.message,)), cost > 0
    cost = model.price.cost(reply.usage) if reply.usage else ceiling
    outcome = Outcome("ok", usage=reply.usage, cost=cost, first_token=reply.first_token, unread=not told.answers)
    estimated = reply.usage is None and cost != (model.price.request or 0)
    return outcome, Artifact(reply, told.model, degraded=told.encoded.degraded), estimated


class _Stream:
    """Passes frames on to the store: the first at once, and the rest together with others that come soon after."""

    def __init__(self, claim: Claim, key: Key) -> None:
        self._claim = claim
        self._key = key
        self._place = 0
        self._waiting: list[bytes] = []
        self._writer: asyncio.Task[None] | None = None
        self._ended = asyncio.get_running_loop().create_future()

    def add(self, frames: bytes) -> None:
        self._waiting.append(frames)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())

    async def flushed(self) -> None:
        self._ended.set_result(None)
        if self._writer:
            await self._writer

    async def _write(self) -> None:
        while self._waiting:
            frames, self._waiting = b"".join(self._waiting), []
            await self._claim.stream(self._place, self._key.seal(frames, f"frames {self._place}"))
            self._place += 1
            if not self._ended.done():
                await asyncio.wait([self._ended], timeout=_WRITE_EVERY)
