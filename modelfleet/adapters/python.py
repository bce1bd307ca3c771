"""Calls a function inside the worker: an inference library, or a simulated model."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import re
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msgspec import json

from modelfleet.adapters import failures
from modelfleet.adapters.assembly import Assembly
from modelfleet.adapters.base import Encoded, OnFrames
from modelfleet.adapters.fields import admitted
from modelfleet.adapters.watchdog import Watchdog
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import AttemptError, Proposal

_END = object()


class Python:
    version = "1"

    def check(self, model: ModelSettings) -> None:
        if not re.fullmatch(r"\w[\w.]*:\w+", model.model):
            raise FleetError("invalid_config", '`model` must name a function, like "my_package.module:answer"')

    def encode(self, model: ModelSettings, kind: Kind, body: Json, *, max_output: int, stream: bool) -> Encoded:
        cap = {"max_tokens": max_output} if kind == "chat" else {}
        return Encoded("", json.encode({"model": model.model, **admitted(model, kind, body), **cap}), stream)

    def connect(self, model: ModelSettings) -> "_Connection":
        return _Connection(model)


class _Connection:
    def __init__(self, model: ModelSettings) -> None:
        self._model = model
        # Bounded, because a thread cannot be stopped: an abandoned call keeps its place until it returns.
        self._threads = ThreadPoolExecutor(model.concurrency, "model")
        self._loading: Future[Callable[..., Any]] = self._threads.submit(_load, model.model)

    async def call(self, kind: Kind, encoded: Encoded, timeouts: Timeouts, on_frames: OnFrames | None) -> Proposal:
        assembly = Assembly(self._model.model, on_frames)
        try:
            answer, first_token = await self._answer(json.decode(encoded.body), assembly, timeouts)
        except AttemptError:
            raise
        except (Exception, SystemExit) as error:
            message = f"{self._model.model} raised {type(error).__name__}: {error}"[:2000]
            raise AttemptError("transient", "provider_error", message, billable=False) from None
        try:
            whole = None if assembly.whole else _completed(kind, answer, assembly.head)
            return assembly.proposal(kind, whole, first_token)
        except failures.MISSHAPEN:
            raise failures.malformed() from None

    async def _answer(self, request: Json, assembly: Assembly, timeouts: Timeouts) -> tuple[Any, float | None]:
        """What the function returned, and when its first token came. Text goes into the assembly."""
        function = await self._function()
        generates = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        async with Watchdog(timeouts, tokens_show=generates) as watchdog:
            answer = await self._run(functools.partial(function, request, **self._model.options))
            if isinstance(answer, str):
                assembly.emit({"content": answer}, "stop")
            elif isinstance(answer, Generator | AsyncGenerator):
                async with contextlib.aclosing(self._pieces(answer)) as pieces:
                    async for piece in pieces:
                        _take(assembly, piece)
                        watchdog.progressed()
                        assembly.flush()
                if not assembly.whole:
                    _take(assembly, {})
        return answer, watchdog.first_token

    async def _function(self) -> Callable[..., Any]:
        if not self._loading.done():
            await asyncio.shield(asyncio.wrap_future(self._loading))
        return self._loading.result()

    async def _run(self, call: Callable[[], Any]) -> Any:
        answer = call() if inspect.iscoroutinefunction(call) else await asyncio.wrap_future(self._threads.submit(call))
        return await answer if inspect.isawaitable(answer) else answer

    async def _pieces(self, source: Generator[Any] | AsyncGenerator[Any]) -> AsyncGenerator[Any]:
        if isinstance(source, Generator):
            while (piece := await self._run(functools.partial(next, source, _END))) is not _END:
                yield piece
        else:
            async with contextlib.aclosing(source):
                async for piece in source:
                    yield piece

    async def inspect(self) -> RuntimeFacts:
        with contextlib.suppress(Exception, SystemExit):
            await asyncio.wait_for(self._function(), 1)
            return RuntimeFacts()
        if not self._loading.done():
            return RuntimeFacts(fault="runtime_loading")
        importlib.invalidate_caches()
        self._loading = self._threads.submit(_load, self._model.model)
        return RuntimeFacts(fault="model_missing")

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _load(name: str) -> Callable[..., Any]:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    module, _, attribute = name.partition(":")
    function: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    return function


def _take(assembly: Assembly, piece: str | Json) -> None:
    if isinstance(piece, str):
        assembly.emit({"content": piece})
    else:
        assembly.usage = piece.get("usage")
        assembly.emit({}, piece.get("finish_reason", "stop"))


def _completed(kind: Kind, answer: Any, head: Json) -> Json:
    """A copy of what a function returned, with what it may leave out."""
    response = json.decode(json.encode(answer))
    if kind == "chat":
        for index, choice in enumerate(response["choices"]):
            choice |= {"index": index, "message": {"role": "assistant", **choice["message"]}}
            choice.setdefault("finish_reason", "tool_calls" if choice["message"].get("tool_calls") else "stop")
        return {**head, "object": "chat.completion", **response}
    if isinstance(response, list) and kind == "embedding":
        response = {"data": [{"object": "embedding", "index": at, "embedding": one} for at, one in enumerate(response)]}
    return {"object": "list", "model": head["model"], **response}


adapter = Python()
