"""What a server of the OpenAI family says about itself."""

from modelfleet.adapters.transport import HttpConnection, digest_of, path_of
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.jobs import Json


class CompatibleConnection(HttpConnection):
    async def facts(self) -> RuntimeFacts:
        url = self.model.url
        listing = await self.ask(path_of(url, "/models"))
        models = listing.get("data") or []
        # A lone model stands for any name: llama-server answers to all, and proxies have aliases.
        names = (self.model.model, f"{self.model.model}:latest")
        entry: Json = next((one for one in models if one.get("id") in names), models[0] if len(models) == 1 else {})
        owners = {one.get("owned_by") for one in models}
        if "vllm" in owners and entry.get("id") not in names:
            return RuntimeFacts(fault="model_missing")
        if "llamacpp" not in owners:
            return RuntimeFacts(context=entry.get("max_model_len"), source=entry.get("root"))
        props = await self.ask(path_of(url, "/props", root=True))
        senses = props.get("modalities", {})
        return RuntimeFacts(
            runtime=props.get("build_info"),
            template=digest_of(props.get("chat_template")),
            format="gguf",
            weights=props.get("model_path"),
            context=props.get("default_generation_settings", {}).get("n_ctx") or None,  # of one slot
            modalities=("text", *(ours for its, ours in (("vision", "image"), ("audio", "audio")) if senses.get(its))),
            tools=props.get("chat_template_caps", {}).get("supports_tools"),
            size=entry.get("meta", {}).get("size"),
        )
