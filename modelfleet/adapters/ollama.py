"""Ollama's native API. Its OpenAI imitation truncates a long prompt in silence, and ignores one of the caps."""

from msgspec import json

from modelfleet.adapters.base import Encoded
from modelfleet.adapters.fields import admitted, unsupported
from modelfleet.adapters.ollama_connection import OllamaConnection
from modelfleet.adapters.options import HttpOptions, check_settings
from modelfleet.adapters.parts import arguments_of, inline_data, parts_of, stops_of
from modelfleet.adapters.shapes import ChatShape, translating
from modelfleet.adapters.transport import path_of
from modelfleet.config.models import ModelSettings
from modelfleet.domain.jobs import Json, Kind

# What Ollama takes under `options`, and beside it.
_OPTIONS = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "stop", "presence_penalty", "frequency_penalty"}
    | {"repeat_penalty", "repeat_last_n", "num_keep", "num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread"}
    | {"use_mmap"}
)
_NATIVE = frozenset(
    {"messages", "tools", "format", "think", "keep_alive", "logprobs", "top_logprobs", "input", "dimensions"}
    | {"encoding_format"}  # which the reader carries out
)
_IDENTIFIERS = frozenset({"user", "safety_identifier", "prompt_cache_key", "metadata", "store"})  # no answer needs them
_WHERE = "Ollama's format"


class Ollama:
    version = "1"

    def check(self, model: ModelSettings) -> None:
        check_settings(HttpOptions, model)

    @translating(ChatShape)
    def encode(self, model: ModelSettings, kind: Kind, body: Json, *, max_output: int, stream: bool) -> Encoded:
        if kind == "rerank":
            raise unsupported("rerank requests", _WHERE)
        defaults = model.options.get("fields", {})
        fields = defaults | admitted(model, kind, body)
        options: Json = {"num_ctx": model.context} if model.context else {}
        options |= defaults.get("options", {}) | fields.pop("options", {})
        options |= {name: fields.pop(name) for name in sorted(fields.keys() & _OPTIONS)}
        if "stop" in options:
            options["stop"] = stops_of(options["stop"])
        ours: Json = {"options": options, "truncate": False}
        if kind == "chat":
            _translate_chat(fields)
            options["num_predict"] = max_output
            ours |= {"stream": True, "shift": False}
        # The rest is forwarded too, and reported, since Ollama ignores what it does not know.
        degraded = tuple(sorted(fields.keys() - _NATIVE - _IDENTIFIERS))
        path = path_of(model.url, "/api/chat" if kind == "chat" else "/api/embed", root=True)
        return Encoded(path, json.encode({"model": model.model, **fields, **ours}), kind == "chat", degraded)

    def connect(self, model: ModelSettings) -> OllamaConnection:
        return OllamaConnection(model)


def _translate_chat(fields: Json) -> None:
    if fields.pop("n", 1) != 1:
        raise unsupported("`n` above 1", _WHERE)
    tools: dict[str, str] = {}
    fields["messages"] = [_message(message, tools) for message in fields["messages"]]
    wanted = fields.pop("response_format", {"type": "text"})
    if wanted["type"] != "text":
        fields["format"] = wanted["json_schema"].get("schema", "json") if wanted["type"] == "json_schema" else "json"
    if effort := fields.pop("reasoning_effort", None):
        fields["think"] = {"none": False, "minimal": "low", "xhigh": "high"}.get(effort, effort)
    if thinking := fields.pop("thinking", None):
        fields["think"] = thinking["type"] != "disabled"
    if fields.get("tool_choice") == "none":
        fields.pop("tools", None)
    if fields.get("tool_choice") in ("auto", "none"):
        del fields["tool_choice"]
    if fields.get("parallel_tool_calls"):
        del fields["parallel_tool_calls"]


def _message(message: Json, tools: dict[str, str]) -> Json:
    """`tools` gathers the name of each call by its id, because Ollama matches a result to its call by name."""
    texts, images = [], []
    for part in parts_of(message.get("content")):
        if part["type"] == "text":
            texts.append(part["text"])
        elif part["type"] != "image_url":
            raise unsupported(f"a part of type `{part['type']}`", _WHERE)
        elif inline := inline_data(part["image_url"]["url"]):
            images.append(inline[1])
        else:
            raise unsupported("the address of an image; send it as a data URL", _WHERE)
    sent: Json = message | {"role": "system" if message["role"] == "developer" else message["role"]}
    sent["content"] = "\n".join(texts)
    if images:
        sent["images"] = images
    if thinking := sent.pop("reasoning_content", None):
        sent["thinking"] = thinking
    for call in sent.pop("tool_calls", None) or ():
        name = tools[call["id"]] = call["function"]["name"]
        function = {"name": name, "arguments": arguments_of(call)}
        sent.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
    if message.get("tool_call_id") in tools:
        sent["tool_name"] = tools[message["tool_call_id"]]
    return sent


adapter = Ollama()
