"""The client for code that blocks: the asyncio one, on a thread of its own."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypeVar

from modelfleet.client.asynchronous import AsyncClient, Prompt
from modelfleet.client.job import AsyncJob
from modelfleet.config.site import Site
from modelfleet.domain.jobs import Kind, Result
from modelfleet.store.record import JobRecord

T = TypeVar("T")


class _Runner:
    """An event loop and the client that runs on it."""

    def __init__(self, site: Site) -> None:
        self.pid = os.getpid()
        self.client = AsyncClient.at(site)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="modelfleet", daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.start(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after a KeyboardInterrupt

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        async def following() -> T | None:
            return await anext(items, None)

        # An abandoned asynchronous generator is closed by its loop, once nothing refers to it.
        while (item := self.run(following())) is not None:
            yield item

    def close(self) -> None:
        self.run(self._loop.shutdown_asyncgens())
        self.run(self.client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class JobHandle:
    """The blocking twin of `AsyncJob`."""

    def __init__(self, runner: _Runner, job: AsyncJob) -> None:
        self.id = job.id
        self._runner = runner
        self._job = job

    def status(self) -> Result:
        return self._runner.run(self._job.status())

    def wait(self, timeout: float | None = None, *, approval: bool = False) -> Result:
        return self._runner.run(self._job.wait(timeout, approval=approval))

    def result(self, timeout: float | None = None) -> Result:
        return self._runner.run(self._job.result(timeout))

    def stream(self) -> Iterator[str]:
        return self._runner.iterate(self._job.stream())

    def cancel(self) -> Result:
        return self._runner.run(self._job.cancel())

    def record(self) -> JobRecord:
        return self._runner.run(self._job.record())

    def erase(self) -> int:
        return self._runner.run(self._job.erase())


class Client:
    """The blocking twin of `AsyncClient`. Threads may share one, and it survives a fork."""

    def __init__(
        self, *, config: str | Path | None = None, data: str | Path | None = None, redis: str | None = None
    ) -> None:
        self._site = Site.locate(config=config, data=data, redis=redis)
        self._lock = threading.Lock()
        self._current: _Runner | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            runner, self._current = self._current, None
        if runner and runner.pid == os.getpid():
            runner.close()

    def submit(
        self,
        route: str,
        prompt: Prompt,
        *,
        kind: Kind = "chat",
        stream: bool = False,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> JobHandle:
        runner = self._runner()
        work = runner.client.submit(route, prompt, kind=kind, stream=stream, idempotency_key=idempotency_key, **options)
        return JobHandle(runner, runner.run(work))

    def map(self, route: str, prompts: Iterable[Prompt], *, window: int = 1000, **options: Any) -> Iterator[Result]:
        """`prompts` is read in the calling thread, so it may be a database cursor or another `map`."""
        runner = self._runner()
        runner.run(runner.client.settings()).route(route)
        pending: deque[Future[Result]] = deque()
        try:
            for prompt in prompts:
                pending.append(runner.start(runner.client.outcome(route, prompt, options)))
                if len(pending) >= window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def job(self, id: str) -> JobHandle:
        runner = self._runner()
        return JobHandle(runner, runner.client.job(id))

    def _runner(self) -> _Runner:
        with self._lock:
            if self._current is None or self._current.pid != os.getpid():
                self._current = _Runner(self._site)
            return self._current
