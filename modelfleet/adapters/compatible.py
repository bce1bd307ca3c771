"""What a server of the OpenAI family says about itself."""

import re

from msgspec.structs import replace

from modelfleet.adapters.ollama_connection import OllamaConnection, find
from modelfleet.adapters.transport import HttpConnection, digest_of, path_of
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.jobs import Json

_RUNNING = rb"llamacpp:requests_processing|vllm:num_requests_running"
_WAITING = rb"llamacpp:requests_deferred|vllm:num_requests_waiting"


def _total(gauge: bytes, page: bytes) -> int | None:
    values = re.findall(rb"^(?:%b)(?:\{.*\})? (\S+)" % gauge, page, re.MULTILINE)
    return round(sum(map(float, values))) if values else None


class CompatibleConnection(HttpConnection):
    ollama: OllamaConnection | None = None  # set once the server has turned out to be one

    async def close(self) -> None:
        await super().close()
        if self.ollama:
            await self.ollama.close()

    async def facts(self) -> RuntimeFacts:
        url = self.model.url
        if self.ollama:
            return await self.ollama.inspect()
        listing = await self.ask(path_of(url, "/models"))
        models = listing.get("data") or []
        # A lone model stands for any name: llama-server answers to all, and proxies have aliases.
        names = (self.model.model, f"{self.model.model}:latest")
        entry: Json = next((one for one in models if one.get("id") in names), models[0] if len(models) == 1 else {})
        owners = {one.get("owned_by") for one in models}
        if "vllm" in owners and entry.get("id") not in names:
            return RuntimeFacts(fault="model_missing")
        facts = RuntimeFacts(context=entry.get("max_model_len"))
        if not owners & {"vllm", "llamacpp"}:
            return await self._behind(facts)
        page = await self.fetch(path_of(url, "/metrics", root=True)) or b""
        facts = replace(facts, running=_total(_RUNNING, page), waiting=_total(_WAITING, page))
        if "llamacpp" not in owners:
            return facts
        props = await self.ask(path_of(url, "/props", root=True))
        senses = props.get("modalities", {})
        return replace(
            facts,
            runtime=props.get("build_info"),
            template=digest_of(props.get("chat_template")),
            format="gguf",
            weights=props.get("model_path"),
            context=props.get("default_generation_settings", {}).get("n_ctx") or None,  # of one slot
            modalities=("text", *(ours for its, ours in (("vision", "image"), ("audio", "audio")) if senses.get(its))),
            tools=props.get("chat_template_caps", {}).get("supports_tools"),
            size=entry.get("meta", {}).get("size"),
        )

    async def _behind(self, facts: RuntimeFacts) -> RuntimeFacts:
        """Ollama imitates these formats, and may pass a model's requests on to its cloud."""
        listed = find(self.model, await self.ask(path_of(self.model.url, "/api/tags", root=True)))
        if listed and await self.fetch(path_of(self.model.url, "/", root=True)) == b"Ollama is running":
            self.ollama = OllamaConnection(self.model)
            return await self.ollama.inspect()
        return (
            replace(facts, digest=listed.get("digest"), forwards=bool(listed.get("remote_host"))) if listed else facts
        )
