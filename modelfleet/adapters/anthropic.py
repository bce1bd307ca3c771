"""Anthropic's Messages API."""

from typing import Annotated

from msgspec import json
from pydantic import Field

from modelfleet.adapters.anthropic_format import to_blocks, to_tool, to_tool_choice
from modelfleet.adapters.anthropic_reader import AnthropicReader
from modelfleet.adapters.base import Encoded, OnFrames
from modelfleet.adapters.compatible import CompatibleConnection
from modelfleet.adapters.fields import admitted, holders, require_listed, unsupported
from modelfleet.adapters.options import HttpOptions, check_settings
from modelfleet.adapters.parts import stops_of
from modelfleet.adapters.shapes import ChatShape, translating
from modelfleet.adapters.transport import path_of
from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import Timeouts
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import AttemptError, Proposal

_API_VERSION = "2026-10-21"
_REFUSES_SAMPLING_FROM = "2026-10-21"
_SAMPLING = ("temperature", "top_p", "top_k")
_NO_COUNTERPART = (
    *("seed", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs"),
    *("verbosity", "prompt_cache_key"),
)
# Frameworks send these unasked, and leaving them out changes nothing.
_NEUTRAL = {
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "temperature": 1,
    "top_p": 1,
}
_ROLES = {"system": "system", "developer": "system", "user": "user", "tool": "user", "assistant": "assistant"}
_WHERE = "Anthropic's format"


class _Options(HttpOptions):
    version: Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$")] = _API_VERSION


class _Connection(CompatibleConnection):
    reader = AnthropicReader

    def headers(self, key: str | None) -> dict[str, str]:
        version = {"anthropic-version": self.model.options.get("version", _API_VERSION)}
        return version | {"x-api-key": key} if key else version

    async def call(self, kind: Kind, encoded: Encoded, timeouts: Timeouts, on_frames: OnFrames | None) -> Proposal:
        if self.ollama and not self.model.cloud:
            message = 'This server is Ollama, which truncates long prompts in this format. Set adapter = "ollama".'
            raise AttemptError("unavailable", "provider_error", message, billable=False)
        return await super().call(kind, encoded, timeouts, on_frames)


class Anthropic:
    version = "2"

    def check(self, model: ModelSettings) -> None:
        check_settings(_Options, model)

    @translating(ChatShape)
    def encode(self, model: ModelSettings, kind: Kind, body: Json, *, max_output: int, stream: bool) -> Encoded:
        if kind != "chat":
            raise unsupported(f"{kind} requests", _WHERE)
        fields = admitted(model, kind, body)
        if fields.pop("n", 1) != 1:
            raise unsupported("`n` above 1", _WHERE)
        if "functions" in fields:
            raise unsupported("`functions`; use `tools`", _WHERE)
        _check_caching(model, fields)
        dropped: tuple[str, ...] = _NO_COUNTERPART
        if model.cloud and model.options.get("version", _API_VERSION) >= _REFUSES_SAMPLING_FROM:
            dropped += _SAMPLING
        degraded = [name for name in dropped if name in fields and fields.pop(name) != _NEUTRAL.get(name)]
        sent = model.options.get("fields", {}) | _conversation(fields.pop("messages"), degraded)
        sent |= _tools(fields) | _output(fields, degraded)
        if "stop" in fields:
            sent["stop_sequences"] = stops_of(fields.pop("stop"))
        if user := [fields.pop(name) for name in ("safety_identifier", "user") if name in fields]:
            sent["metadata"] = {"user_id": user[0]}
        sent = {"model": model.model, **sent, **fields, "max_tokens": max_output, "stream": True}
        return Encoded(path_of(model.url, "/v1/messages", root=True), json.encode(sent), True, tuple(degraded))

    def connect(self, model: ModelSettings) -> _Connection:
        return _Connection(model)


def _check_caching(model: ModelSettings, fields: Json) -> None:
    """Writing to the cache costs more than input, and more again for an hour."""
    for holder in holders(fields, "cache_control"):
        if (holder["cache_control"] or {}).get("ttl", "5m") != "5m":
            require_listed(model, "cache_control.ttl")
        if model.price.cache_write is None:
            require_listed(model, "cache_control", "Give the model a `cache_write` price")


def _conversation(messages: list[Json], degraded: list[str]) -> Json:
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        if not (role := _ROLES.get(message["role"])):
            raise unsupported(f"the role {message['role']!r}", _WHERE)
        if role == "system":
            system += to_blocks(message)
        elif turns and turns[-1]["role"] == role:  # the results of parallel calls must share a turn
            turns[-1]["content"] += to_blocks(message)
        else:
            turns.append({"role": role, "content": to_blocks(message)})
    if any(message.get("name") and message["role"] != "tool" for message in messages):
        degraded.append("messages.name")
    return {"system": system, "messages": turns} if system else {"messages": turns}


def _tools(fields: Json) -> Json:
    tools = fields.pop("tools", None)
    choice, parallel = fields.pop("tool_choice", "auto"), fields.pop("parallel_tool_calls", None)
    return (
        {"tools": [to_tool(tool) for tool in tools], "tool_choice": to_tool_choice(choice, parallel)} if tools else {}
    )


def _output(fields: Json, degraded: list[str]) -> Json:
    config = dict(fields.pop("output_config", {}))
    wanted = fields.pop("response_format", {"type": "text"})
    if wanted["type"] == "json_schema":
        config["format"] = {"type": "json_schema", "schema": wanted["json_schema"]["schema"]}
    elif wanted["type"] != "text":
        degraded.append("response_format")
    if (effort := fields.pop("reasoning_effort", "none")) != "none":
        config["effort"] = "low" if effort == "minimal" else effort
    return {"output_config": config} if config else {}


adapter = Anthropic()
