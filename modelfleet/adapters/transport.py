"""What the adapters that speak HTTP have in common."""

import asyncio
import functools
import hashlib
import os
import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

import msgspec

from modelfleet.adapters import failures
from modelfleet.adapters.assembly import Assembly
from modelfleet.adapters.base import Encoded, OnFrames
from modelfleet.adapters.reader import Reader
from modelfleet.adapters.watchdog import Watchdog
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import AttemptError, Proposal

if TYPE_CHECKING:
    from modelfleet.adapters.pool import Response

_INSPECT_SECONDS = 3


@functools.lru_cache(maxsize=1024)
def path_of(url: str, endpoint: str, *, root: bool = False) -> str:
    """The path of an endpoint under a model's `url`, which may be written with or without its `/v1` or an endpoint."""
    parts = urlsplit(url)
    base = re.sub(r"/(chat/completions|messages|embeddings|rerank)$", "", parts.path.rstrip("/"))
    base = base.removesuffix("/v1") if root else base or "/v1"
    if endpoint.startswith("/api/"):
        base = base.removesuffix("/chat").removesuffix("/api")
    return f"{base}{endpoint}?{parts.query}" if parts.query else base + endpoint


def digest_of(template: str | None) -> str | None:
    return hashlib.sha256(template.encode()).hexdigest() if template else None


class HttpConnection(ABC):
    reader: ClassVar[type[Reader]]

    def __init__(self, model: ModelSettings) -> None:
        from modelfleet.adapters.pool import Pool  # a router only encodes, and need not load an HTTP client

        self.model = model
        self._key = os.environ.get(model.api_key_env, "").strip() if model.api_key_env else None
        if self._key and not (self._key.isascii() and self._key.isprintable()):
            self._key = ""
        headers = self.headers(self._key)
        self._calls = Pool(model, headers, model.concurrency)
        self._checks = Pool(model, headers, 1)  # apart, so that a busy model is still inspected

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    async def facts(self) -> RuntimeFacts:
        """What the server says, read through `ask`."""

    async def call(self, kind: Kind, encoded: Encoded, timeouts: Timeouts, on_frames: OnFrames | None) -> Proposal:
        if self._key == "":
            message = f"The variable {self.model.api_key_env} holds no key where this model's worker runs."
            raise AttemptError("unavailable", "provider_key_refused", message, billable=False)
        assembly = Assembly(self.model.model, on_frames, encoded.choices)
        watchdog = Watchdog(timeouts, tokens_show=encoded.stream or kind != "chat")
        try:
            whole = await self._exchange(kind, encoded, self.reader(assembly, encoded.body), watchdog)
            return assembly.proposal(kind, whole, watchdog.first_token)
        except failures.MISSHAPEN:
            raise failures.malformed() from None

    async def _exchange(self, kind: Kind, encoded: Encoded, reader: Reader, watchdog: Watchdog) -> Json | None:
        """The reply, or None where the reader's assembly holds it."""
        try:
            async with watchdog, self._calls.request(encoded.path, encoded.body) as response:
                if response.status >= 300:
                    raise failures.from_status(response.status, response.headers, await self._reason(response))
                data = await response.read()
                if encoded.stream and reader.is_stream(data, response.headers.get("content-type", "")):
                    await _follow(data, response, reader, watchdog)
                    return None
                reply = msgspec.json.decode(data + await response.body(), type=Json)
                watchdog.progressed()
                if reply.get("error"):
                    raise failures.from_reply(reply["error"])
                return reader.whole(kind, reply)
        except (AttemptError, *failures.MISSHAPEN):
            # A finished answer stands, whatever became of the rest of its stream.
            if not reader.assembly.whole:
                raise
            return None

    async def _reason(self, response: "Response") -> bytes:
        body = await response.body()
        return body.replace(self._key.encode(), b"[key]") if self._key and len(self._key) >= 8 else body

    async def inspect(self) -> RuntimeFacts:
        try:
            async with asyncio.timeout(_INSPECT_SECONDS):
                return await self.facts()
        except _Loading:
            return RuntimeFacts(fault="runtime_loading")
        except (AttemptError, TimeoutError):
            return RuntimeFacts(fault="runtime_unreachable")
        except failures.MISSHAPEN:
            return RuntimeFacts()

    async def fetch(self, path: str, body: Json | None = None) -> bytes | None:
        """One of the server's pages about itself. None if it has no such page."""
        async with self._checks.request(path, msgspec.json.encode(body) if body else None) as response:
            page = await response.body()
        if response.status == 503:
            raise _Loading
        if response.status >= 500 and response.status != 501:
            raise failures.from_status(response.status, response.headers, page)
        return page if response.status == 200 else None

    async def ask(self, path: str, body: Json | None = None) -> Json:
        """Such a page as JSON. Empty if the server has none."""
        try:
            return msgspec.json.decode(await self.fetch(path, body) or b"{}", type=Json)
        except msgspec.DecodeError:
            return {}

    async def close(self) -> None:
        await self._calls.close()
        await self._checks.close()


class _Loading(Exception):
    pass


async def _follow(data: bytes, response: "Response", reader: Reader, watchdog: Watchdog) -> None:
    assembly, outputs = reader.assembly, 0
    while data:
        reader.feed(data)
        if assembly.outputs > outputs or assembly.ended:
            outputs = assembly.outputs
            watchdog.progressed(finished=assembly.whole)
            assembly.flush()
        data = await response.read()
    reader.feed(reader.separator)  # the last event may lack its own
