"""Reads the pieces of OpenAI's messages that other formats spell differently."""

from typing import Any

import msgspec

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json


def parts_of(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def inline_data(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text of a data URL."""
    head, found, data = url.partition(";base64,")
    return (head.removeprefix("data:").partition(";")[0], data) if found and head.startswith("data:") else None


def arguments_of(call: Json) -> Json:
    try:
        return msgspec.json.decode(call["function"].get("arguments") or "{}", type=Json)
    except msgspec.DecodeError:
        raise FleetError("invalid_request", "A tool call's `arguments` must be a JSON object, as text.") from None


def tool_call(call_id: str, name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": msgspec.json.encode(arguments).decode()}
    return {"id": call_id, "type": "function", "function": function}


def stops_of(stop: Any) -> list[str]:
    if not isinstance(stop, str | list):
        raise FleetError("invalid_request", "`stop` must be text, or a list of texts.")
    return [stop] if isinstance(stop, str) else stop
