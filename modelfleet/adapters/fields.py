"""Which fields of a request a model is sent. None is dropped in silence."""

from modelfleet.config.models import ModelSettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, Kind

# The fleet reads these, and each adapter writes its own.
_OURS = frozenset({"model", "fleet", "stream", "stream_options", "max_tokens", "max_completion_tokens"})
# These cost nothing beyond the tokens that a plan has reserved, and ask the provider to keep nothing.
_COVERED = {
    "chat": frozenset(
        {"messages", "n", "stop", "seed", "temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty"}
        | {"logit_bias", "logprobs", "top_logprobs", "response_format", "reasoning_effort", "thinking", "verbosity"}
        | {"tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"}
        | {"user", "safety_identifier", "prompt_cache_key"}
    ),
    "embedding": frozenset({"input", "dimensions", "encoding_format", "user"}),
    "rerank": frozenset({"query", "documents", "top_n", "return_documents"}),
}
_HARMLESS_VALUES = {"store": False, "service_tier": "default", "modalities": ["text"], "metadata": {}}


def admitted(model: ModelSettings, kind: Kind, body: Json) -> Json:
    """A copy of the fields to send. A local model gets all; a cloud model, those that are covered or listed."""
    fields = {name: value for name, value in body.items() if name not in _OURS and value is not None}
    if model.cloud:
        for name in sorted(fields.keys() - _COVERED[kind]):
            if name in _HARMLESS_VALUES and fields[name] == _HARMLESS_VALUES[name]:
                del fields[name]
            else:
                require_listed(model, name)
        for tool in fields.get("tools", ()):
            # A provider's own tools, such as search, are billed apart and send content further.
            if (tool_type := tool.get("type", "function")) not in ("function", "custom"):
                require_listed(model, f"tools.{tool_type}")
    return fields


def require_listed(model: ModelSettings, name: str, otherwise: str = "Remove it") -> None:
    if model.cloud and name not in model.forward_fields:
        raise FleetError(
            "unsupported_parameter",
            f"`{name[:100]}` is not sent to a cloud model, because its cost or retention is not covered. "
            f"{otherwise}, or list it in the model's `forward_fields`.",
        )


def unsupported(what: str, where: str) -> FleetError:
    return FleetError("unsupported_parameter", f"{where} has no place for {what[:100]}.")


def holders(fields: Json, name: str) -> list[Json]:
    """The tools, messages and parts of messages that carry a field."""
    found = [tool for tool in fields.get("tools", ()) if name in tool]
    for message in fields.get("messages", ()):
        if name in message:
            found.append(message)
        if isinstance(content := message.get("content"), list):
            found += [part for part in content if name in part]
    return found
