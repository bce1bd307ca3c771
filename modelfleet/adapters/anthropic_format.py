"""The pieces of Anthropic's Messages format, to and from OpenAI's. The adapter and the HTTP front share them."""

from typing import Any

from modelfleet.adapters.fields import unsupported
from modelfleet.adapters.parts import arguments_of, inline_data, parts_of, tool_call
from modelfleet.adapters.proposals import openai_usage
from modelfleet.domain.jobs import Json

STOP_REASON = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "content_filter": "refusal",
}
FINISH_REASON = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
    "schema_enforcement_failed": "error",
}
_TOOL_CHOICE = {"auto": "auto", "none": "none", "required": "any"}


def _others(source: Json, *translated: str) -> Json:
    return {name: value for name, value in source.items() if name not in translated and value is not None}


def _kept(source: Json, *names: str) -> Json:
    return {name: source[name] for name in (*names, "cache_control") if source.get(name)}


def to_blocks(message: Json) -> list[Json]:
    """The content of one of OpenAI's messages."""
    parts = parts_of(message.get("content") or message.get("refusal"))
    blocks = [_to_block(part) | _kept(part) for part in parts if part.get("text") != ""]
    if message.get("role") == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}
        return [result | _kept(message, "is_error")]
    uses = [
        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments_of(call)}
        for call in message.get("tool_calls") or ()
    ]
    return [*(message.get("thinking_blocks") or ()), *blocks, *uses]


def _to_block(part: Json) -> Json:
    match part["type"]:
        case "text" | "refusal" as kind:
            return {"type": "text", "text": part[kind]}
        case "image_url":
            return {"type": "image", "source": _to_source(part["image_url"]["url"])}
        case "file" if inline_data(url := part["file"].get("file_data", "")):
            return {"type": "document", "source": _to_source(url)}
    raise unsupported(f"a part of type `{part['type']}`", "Anthropic's format")


def _to_source(url: str) -> Json:
    inline = inline_data(url)
    return {"type": "base64", "media_type": inline[0], "data": inline[1]} if inline else {"type": "url", "url": url}


def from_blocks(role: str, content: Any) -> list[Json]:
    """One of Anthropic's turns as OpenAI's messages: each tool result is a message of its own, and comes first."""
    messages: list[Json] = []
    message: Json = {"role": role}
    parts: list[Json] = []
    for block in parts_of(content):
        match block["type"]:
            case "tool_result":
                result = _plain([_from_block(inner) for inner in parts_of(block.get("content"))])
                reply = {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
                messages.append(reply | _kept(block, "is_error"))
            case "tool_use":
                message.setdefault("tool_calls", []).append(tool_call(block["id"], block["name"], block["input"]))
            case "thinking" if not block.get("signature"):  # another maker's reasoning, which Anthropic would refuse
                message["reasoning_content"] = message.get("reasoning_content", "") + block["thinking"]
            case "thinking" | "redacted_thinking":
                message.setdefault("thinking_blocks", []).append(block)
            case _:
                parts.append(_from_block(block) | _kept(block))
    if parts or len(message) > 1 or not messages:
        messages.append(message | {"content": _plain(parts) or (None if "tool_calls" in message else "")})
    return messages


def _from_block(block: Json) -> Json:
    source = block.get("source") or {}
    if source and (block.get("citations") or {}).get("enabled"):
        raise unsupported("a document's `citations`", "The fleet's format")
    if source.get("type") == "base64" and block.get("context"):
        raise unsupported("a file's `context`; send it as a text block", "The fleet's format")
    match block["type"], source.get("type"):
        case "text", _:
            return {"type": "text", "text": block["text"]}
        case "image", "url":
            return {"type": "image_url", "image_url": {"url": source["url"]}}
        case "image", "base64":
            return {"type": "image_url", "image_url": {"url": _data_url(source)}}
        case "document", "text":
            headings = [block[name] for name in ("title", "context") if block.get(name)]
            return {"type": "text", "text": "\n\n".join([*headings, source["data"]])}
        case "document", "base64":
            name = block.get("title") or "document.pdf"
            return {"type": "file", "file": {"filename": name, "file_data": _data_url(source)}}
    origin = f" from `{source.get('type')}`" if source else ""
    raise unsupported(f"a block of type `{block['type']}`{origin}", "The fleet's format")


def _data_url(source: Json) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"


def _plain(parts: list[Json]) -> Any:
    """Bare text where that loses nothing, since every server takes it."""
    if len(parts) == 1 and parts[0].keys() == {"type", "text"}:
        return parts[0]["text"]
    return parts or ""


def to_tool(tool: Json) -> Json:
    if tool.get("type", "function") != "function":
        return tool  # one of Anthropic's own
    function = tool["function"]
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    described = {"name": function["name"], "input_schema": schema} | _kept(function, "description", "strict")
    return described | _others(tool, "type", "function")


def from_tool(tool: Json) -> Json:
    if (tool.get("type") or "custom") != "custom":
        return tool
    function = {"name": tool["name"], "parameters": tool["input_schema"]}
    function |= {name: tool[name] for name in ("description", "strict") if name in tool}
    return {"type": "function", "function": function} | _others(tool, "type", "input_schema", *function)


def to_tool_choice(choice: Any, parallel: bool | None) -> Json:
    if isinstance(choice, dict) and "function" in choice:
        chosen: Json = {"type": "tool", "name": choice["function"]["name"]}
    elif isinstance(choice, str) and choice in _TOOL_CHOICE:
        chosen = {"type": _TOOL_CHOICE[choice]}
    else:
        raise unsupported("this `tool_choice`", "Anthropic's format")
    return chosen | {"disable_parallel_tool_use": True} if parallel is False and choice != "none" else chosen


def from_tool_choice(choice: Json) -> Json:
    """OpenAI's `tool_choice`, with `parallel_tool_calls` where it is switched off."""
    names = {theirs: ours for ours, theirs in _TOOL_CHOICE.items()}
    chosen = names.get(choice["type"]) or {"type": "function", "function": {"name": choice["name"]}}
    return {"tool_choice": chosen} | ({"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {})


def to_usage(usage: Json | None) -> Json:
    usage = usage or {}
    details = usage.get("prompt_tokens_details") or {}
    cached, cache_write = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    return {
        "input_tokens": usage.get("prompt_tokens", 0) - cached - cache_write,
        "output_tokens": usage.get("completion_tokens", 0),
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": cache_write,
    }


def from_usage(usage: Json) -> Json | None:
    if not usage.keys() >= {"input_tokens", "output_tokens"}:
        return None
    cached, cache_write = usage.get("cache_read_input_tokens", 0), usage.get("cache_creation_input_tokens", 0)
    return openai_usage(usage["input_tokens"], usage["output_tokens"], cached, cache_write)
