"""OpenAI's format, which vLLM, llama-server and most cloud APIs speak too."""

import functools
import re
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct, json

from modelfleet.adapters import failures, ollama
from modelfleet.adapters.base import Encoded, OnFrames
from modelfleet.adapters.compatible import CompatibleConnection
from modelfleet.adapters.fields import admitted, holders
from modelfleet.adapters.options import HttpOptions, check_settings
from modelfleet.adapters.reader import Reader, data_of
from modelfleet.adapters.shapes import ChatShape, translating
from modelfleet.adapters.transport import path_of
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import AttemptError, Proposal

_ENDPOINTS = {"chat": "/chat/completions", "embedding": "/embeddings", "rerank": "/rerank"}
# Anthropic's fields, which a request that came through /v1/messages may carry inside its messages.
_FOREIGN = ("cache_control", "thinking_blocks", "is_error")


class _Options(HttpOptions):
    cap: Literal["max_tokens", "max_completion_tokens"] | None = None
    stream: bool = True
    omit: tuple[Literal["store", "service_tier", "stream_options"], ...] = ()


class _Chunk(Struct):
    """What changes from one chunk to the next."""

    choices: list[Json] | None = None
    usage: Any = None
    error: Any = None
    citations: Any = None
    fleet: Any = None


_decode_chunk = json.Decoder(_Chunk).decode


class _Reader(Reader):
    def event(self, event: bytes) -> None:
        assembly, data = self.assembly, data_of(event)
        if data == b"[DONE]":
            assembly.ended = True
        elif data:
            chunk = _decode_chunk(data)
            if chunk.error:
                raise failures.from_reply(chunk.error)
            assembly.usage = chunk.usage or assembly.usage
            if chunk.choices:
                if not assembly.outputs or chunk.citations:
                    assembly.head |= _less(json.decode(data), "choices", "obfuscation")
                rewrite = chunk.fleet is not None  # only the fleet may write under its key
                for choice in chunk.choices:
                    rewrite |= assembly.add(choice)
                if rewrite:
                    data = json.encode(_less(json.decode(data), "fleet") | {"choices": chunk.choices})
                assembly.relay(data)

    def whole(self, kind: Kind, reply: Json) -> Json:
        return reply


class _Connection(CompatibleConnection):
    reader = _Reader

    async def call(self, kind: Kind, encoded: Encoded, timeouts: Timeouts, on_frames: OnFrames | None) -> Proposal:
        if not self.ollama or self.model.cloud:
            return await super().call(kind, encoded, timeouts, on_frames)
        # Ollama's imitation of this format truncates a long prompt and reports success. Its own API refuses it.
        body = json.decode(encoded.body)
        cap = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        try:
            native = ollama.adapter.encode(self.model, kind, body, max_output=cap, stream=True)
        except FleetError as error:
            raise AttemptError("rejected", error.code, error.message, billable=False) from None
        return await self.ollama.call(kind, native, timeouts, on_frames)


class OpenAI:
    version = "1"

    def check(self, model: ModelSettings) -> None:
        check_settings(_Options, model)

    @translating(ChatShape)
    def encode(self, model: ModelSettings, kind: Kind, body: Json, *, max_output: int, stream: bool) -> Encoded:
        options = model.options
        sent = {"model": model.model, **options.get("fields", {}), **admitted(model, kind, body)}
        path = path_of(model.url, _ENDPOINTS[kind])
        if kind != "chat":
            return Encoded(path, json.encode(sent), False)
        # Only a stream tells silence from work, and frees a runtime's slot when its caller leaves.
        streamed = options.get("stream", True) and (stream or "audio" not in sent)
        ours: Json = {"store": False} if model.cloud else {}
        if streamed:
            sent["stream"], ours["stream_options"] = True, {"include_usage": True}
        if first_party := _first_party(model.url):
            ours["service_tier"] = "default"  # else the project's setting decides the price
        sent = _less(ours, *options.get("omit", ())) | sent
        # Elsewhere `max_tokens` is the safer name: a server may refuse it, but some ignore the other.
        sent[options.get("cap") or ("max_completion_tokens" if first_party else "max_tokens")] = max_output
        if "n_predict" in sent:  # llama-server lets it override the cap
            sent["n_predict"] = min(sent["n_predict"], max_output) if sent["n_predict"] >= 0 else max_output
        foreign = [n for n in _FOREIGN if model.cloud and n not in model.forward_fields and holders(sent, n)]
        return Encoded(path, _without(foreign, json.encode(sent)), streamed, tuple(foreign), sent.get("n", 1))

    def connect(self, model: ModelSettings) -> _Connection:
        return _Connection(model)


@functools.lru_cache(maxsize=1024)
def _first_party(url: str) -> bool:
    return bool(re.search(r"(^|\.)(api\.openai\.com|openai\.azure\.com)$", urlsplit(url).hostname or ""))


def _less(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _without(names: list[str], body: bytes) -> bytes:
    if not names:
        return body
    copy = json.decode(body)
    for name in names:
        for holder in holders(copy, name):
            del holder[name]
    return json.encode(copy)


adapter = OpenAI()
