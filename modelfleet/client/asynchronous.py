"""The client for asyncio."""

import asyncio
import hashlib
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeAlias

from msgspec import json

from modelfleet.client.job import AsyncJob
from modelfleet.client.submission import Submission, Terms, is_slow, prepare
from modelfleet.config.settings import Settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import ADMINISTRATOR, Content, Failure, Json, Kind, Result
from modelfleet.store import jobs, membership, presence
from modelfleet.store.connection import Store, address_of, patiently
from modelfleet.store.listener import Listener
from modelfleet.store.secret_files import SecretFiles
from modelfleet.store.secrets import Secrets
from modelfleet.store.settings import PublishedSettings
from modelfleet.telemetry import tracing

Prompt: TypeAlias = str | list[Any] | Json  # a user's message, a list of messages or inputs, or a whole request
_SETTINGS_AGE = 1.0  # seconds
_SUBMIT_PATIENCE = 3.0  # seconds


class AsyncClient:
    """Talks straight to the store, and is trusted like an operator. Use it from one event loop."""

    def __init__(
        self, *, config: str | Path | None = None, data: str | Path | None = None, redis: str | None = None
    ) -> None:
        self.site = Site.locate(config=config, data=data, redis=redis)
        self.store = Store(address_of(self.site))
        self.published = PublishedSettings(self.store)
        self._listener = Listener(self.store)
        self._refreshed: float | None = None
        self._refreshing = asyncio.Lock()
        self._abandoned: set[asyncio.Task[None]] = set()
        tracing.configure("producer")

    @classmethod
    def at(cls, site: Site) -> Self:
        return cls(config=site.config, data=site.data, redis=site.redis)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets.load(self.site, "producer")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.sleep(0)  # lets what has just been cancelled notice
        await asyncio.gather(*self._abandoned)
        await self._listener.close()
        await self.store.close()

    async def submit(
        self,
        route: str,
        prompt: Prompt,
        *,
        kind: Kind = "chat",
        stream: bool = False,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> AsyncJob:
        """Returns once the job is on disk. `options` are those of a request's `fleet` key; `class` is `label`."""
        body = _request(route, prompt, kind, options)
        return await self.enqueue(
            body | {"stream": True} if stream else body, kind=kind, idempotency_key=idempotency_key
        )

    async def enqueue(self, body: Json, **terms: Any) -> AsyncJob:
        """Submit a whole request, on the `Terms` that the fleet's own parts may set."""
        given = Terms(**terms)
        owner = given.key.name if given.key else ADMINISTRATOR
        await self.settings()
        job = self.job(self.job_id(owner, given.idempotency_key))
        # A client that has waited for a job will likely wait for this one too.
        watcher = job.watch() if given.waiting or given.batch or self._listener.listening else None
        with tracing.span("submit", parent=given.trace, job=job.id, kind=given.kind, purpose=given.purpose):
            trace = tracing.traceparent()
            while True:
                version, settings = self.published.version, self.published.current
                try:
                    work = partial(prepare, job.id, body, given, settings, self.secrets, self.store.now(), trace)
                    made = await asyncio.to_thread(work) if is_slow(body, settings) else work()
                except FleetError:
                    await self.published.refresh()  # the route may have been added a moment ago
                    if self.published.version == version:
                        raise
                    continue
                if watcher:
                    made.standing.watchers[watcher] = True
                if await self._store(job, made, version, settings):
                    return job
                await self.published.refresh()

    async def map(
        self, route: str, prompts: Iterable[Prompt], *, window: int = 1000, **options: Any
    ) -> AsyncGenerator[Result, None]:
        """A result for each prompt, in order, with at most `window` jobs under way. Failures are results too."""
        (await self.settings()).route(route)
        pending: deque[asyncio.Task[Result]] = deque()
        try:
            for prompt in prompts:
                pending.append(asyncio.create_task(self.outcome(route, prompt, options)))
                if len(pending) >= window:
                    yield await pending.popleft()
            while pending:
                yield await pending.popleft()
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

    def job(self, id: str) -> AsyncJob:
        """A job that was submitted earlier, by anyone."""
        return AsyncJob(id, self.store, self.secrets, self._listener)

    @staticmethod
    def job_id(owner: str, idempotency_key: str | None) -> str:
        if idempotency_key is None:
            return f"job_{os.urandom(12).hex()}"
        named = f"{owner}\0{idempotency_key}".encode(errors="surrogatepass")
        return f"job_{hashlib.sha256(named).hexdigest()[:24]}"

    async def settings(self) -> Settings:
        """As a router has published them, at most a second ago."""
        if self._stale():
            async with self._refreshing:
                if self._stale():
                    await self._refresh()
        return self.published.current

    async def ready(self) -> bool:
        """Whether the store answers, a router runs, and the workers have checked their models."""
        try:
            return not await presence.missing_roles(self.store, await self.published.refresh())
        except FleetError:
            return False

    def _stale(self) -> bool:
        return self._refreshed is None or time.monotonic() - self._refreshed > _SETTINGS_AGE

    async def _refresh(self) -> None:
        try:
            await self.store.greet()
            await self.published.refresh()
            if self._refreshed is None:
                await membership.check_producer(self.store, SecretFiles.under(self.site.data))
        except FleetError as error:
            # A submission checks the version again, so the last known settings will do during an outage.
            if self._refreshed is None or error.code != "store_unavailable":
                raise
        self.secrets.reload()
        self._refreshed = time.monotonic()

    async def _store(self, job: AsyncJob, made: Submission, version: str, settings: Settings) -> bool:
        """False if the settings have changed meanwhile."""
        backlog = int(settings.limits.backlog)
        intake = await patiently(
            lambda: jobs.submit(self.store, made.standing, made.fields, version=version, backlog=backlog),
            _SUBMIT_PATIENCE,
        )
        if intake == "full":
            raise FleetError(
                "backlog_full",
                "The fleet is full (`limits.backlog`, or Redis's memory). Try again when jobs have ended.",
                retry_after=5,
            )
        if intake == "orphan":
            raise FleetError("not_found", "The job that this one came from has expired or been erased.")
        if intake == "exists":
            job.unwatch()
            earlier = await job.record()
            if (earlier.job.kind, earlier.content()) != (made.job.kind, json.decode(made.plain, type=Content)):
                raise FleetError("conflict", "This idempotency key was used for a different request.", job=job.id)
        return intake != "stale"

    async def outcome(self, route: str, prompt: Prompt, options: Json) -> Result:
        """One item of a `map`: waits for room in the backlog, and turns a refusal into a result."""
        while True:
            submitting = asyncio.ensure_future(self.submit(route, prompt, **options))
            try:
                return await (await asyncio.shield(submitting)).wait()
            except asyncio.CancelledError:  # nobody will read this answer, so it should not be paid for
                self._abandoned.add(cancelling := asyncio.create_task(_cancel(submitting)))
                cancelling.add_done_callback(self._abandoned.discard)
                raise
            except FleetError as error:
                if error.code == "store_unavailable":
                    raise
                if error.retry_after is None:
                    return Result(error.job or "", "failed", error=Failure(error.code, error.message))
                await asyncio.sleep(error.retry_after)


async def _cancel(submitting: Awaitable[AsyncJob]) -> None:
    with suppress(FleetError):
        await (await submitting).cancel()


def _request(route: str, prompt: Prompt, kind: Kind, options: Json) -> Json:
    body: Json
    if isinstance(prompt, dict):
        body = prompt | {"model": route}
    elif kind == "embedding":
        body = {"model": route, "input": prompt}
    else:
        body = {
            "model": route,
            "messages": [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt,
        }
    if options:
        named = {"class" if name == "label" else name: value for name, value in options.items() if value is not None}
        body["fleet"] = (body.get("fleet") or {}) | named
    return body
