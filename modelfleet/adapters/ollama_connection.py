"""Reads Ollama's replies, and what it says about a model."""

import base64
import os
import re
import struct

from msgspec import Struct, json, structs

from modelfleet.adapters import failures
from modelfleet.adapters.base import Encoded, OnFrames
from modelfleet.adapters.parts import tool_call
from modelfleet.adapters.proposals import openai_usage
from modelfleet.adapters.reader import Reader
from modelfleet.adapters.transport import HttpConnection, digest_of, path_of
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import Proposal

_KNOWS_LOCAL_SUFFIX = [0, 24]


class _Asked(Struct):
    encoding_format: str = "float"


class _Reader(Reader):
    separator = b"\n"
    _calls = 0

    def is_stream(self, start: bytes, content_type: str) -> bool:
        return True  # a reply in one piece is a stream of one line

    def event(self, event: bytes) -> None:
        if event.strip():
            self._take(json.decode(event))

    def whole(self, kind: Kind, reply: Json) -> Json:
        vectors = reply["embeddings"]
        if json.decode(self.request, type=_Asked).encoding_format == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode() for vector in vectors]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        read = reply.get("prompt_eval_count")
        usage = {"prompt_tokens": read, "total_tokens": read}
        return {"object": "list", "model": self.assembly.head["model"], "data": data, "usage": usage}

    def _take(self, line: Json) -> None:
        if error := line.get("error"):
            raise failures.from_reply(error)
        message, delta = line["message"], {}
        for theirs, ours in (("thinking", "reasoning_content"), ("content", "content")):
            if text := message.get(theirs):
                delta[ours] = text
        for call in message.get("tool_calls") or ():
            call_id, function = call.get("id") or f"call_{os.urandom(8).hex()}", call["function"]
            whole = tool_call(call_id, function["name"], function.get("arguments") or {})
            delta.setdefault("tool_calls", []).append({"index": self._calls, **whole})
            self._calls += 1
        if delta:
            self.assembly.emit(delta, logprobs=line.get("logprobs") and {"content": line["logprobs"]})
        if line.get("done"):
            if "prompt_eval_count" in line:
                self.assembly.usage = openai_usage(line["prompt_eval_count"], line.get("eval_count", 0))
            ending = "tool_calls" if self._calls else "stop"
            self.assembly.emit({}, "length" if line.get("done_reason") == "length" else ending)


class OllamaConnection(HttpConnection):
    reader = _Reader

    def __init__(self, model: ModelSettings) -> None:
        super().__init__(model)
        self._pin_locally = not model.cloud
        self._shown: tuple[str, RuntimeFacts] | None = None

    async def call(self, kind: Kind, encoded: Encoded, timeouts: Timeouts, on_frames: OnFrames | None) -> Proposal:
        if self._pin_locally:
            # A tag can be pointed at Ollama's cloud between two inspections. With this suffix the server refuses.
            name = json.encode(self.model.model)
            pinned = json.encode(self.model.model.removesuffix(":local") + ":local")
            encoded = structs.replace(encoded, body=b'{"model":' + encoded.body[9:].replace(name, pinned, 1))
        return await super().call(kind, encoded, timeouts, on_frames)

    async def facts(self) -> RuntimeFacts:
        tags = await self._api("tags")
        if not tags:
            return RuntimeFacts()
        if (listed := find(self.model, tags)) is None:
            return RuntimeFacts(fault="model_missing")
        running = await self._api("ps")
        loaded = find(self.model, running) or {}
        version = (await self._api("version")).get("version")
        offline = (await self._api("status")).get("cloud", {}).get("disabled")
        release = [int(number) for number in re.findall(r"\d+", version or "")]
        self._pin_locally = not self.model.cloud and not offline and release >= _KNOWS_LOCAL_SUFFIX
        if self._shown is None or self._shown[0] != listed.get("digest"):
            self._shown = listed.get("digest", ""), _described(await self._api("show", {"model": listed["name"]}))
        shown, details = self._shown[1], listed.get("details") or {}
        context = self.model.context or loaded.get("context_length")
        return structs.replace(
            shown,
            runtime=version,
            digest=listed.get("digest"),
            quantisation=details.get("quantization_level"),
            family=details.get("family"),
            version=details.get("parameter_size"),
            format=details.get("format"),
            context=context and min(context, shown.context or context),
            forwards=shown.forwards or bool(listed.get("remote_host")),
            offline=offline,
            loaded=bool(loaded),
            size=(loaded or listed).get("size"),
            vram=loaded.get("size_vram"),
            resident=sum(one.get("size", 0) for one in running.get("models") or ()),
        )

    async def _api(self, page: str, body: Json | None = None) -> Json:
        return await self.ask(path_of(self.model.url, f"/api/{page}", root=True), body)


def find(model: ModelSettings, listing: Json) -> Json | None:
    name = model.model.lower().removesuffix(":local")
    return next((one for one in listing.get("models") or () if one["name"].lower() in (name, f"{name}:latest")), None)


def _described(shown: Json) -> RuntimeFacts:
    info, able = shown.get("model_info") or {}, shown.get("capabilities")
    weights = re.search(r"^FROM (.+)$", shown.get("modelfile", ""), re.MULTILINE)
    facts = RuntimeFacts(
        template=digest_of(shown.get("template")),
        licence=info.get("general.license") or shown.get("license", "").strip().partition("\n")[0][:80] or None,
        weights=weights[1] if weights else None,
        context=info.get(f"{info.get('general.architecture')}.context_length"),  # as trained
        languages=tuple(info.get("general.languages") or ()) or None,
        forwards=bool(shown.get("remote_host")),
    )
    if not able:
        return facts
    kinds: dict[str, Kind] = {"completion": "chat", "embedding": "embedding"}
    return structs.replace(
        facts,
        kinds=tuple(kind for name, kind in kinds.items() if name in able),
        modalities=("text", "image") if "vision" in able else ("text",),
        tools="tools" in able,
    )
