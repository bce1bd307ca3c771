"""Errors as each kind of server words them."""

from msgspec import json

from modelfleet.domain.jobs import Json

# Status, OpenAI's code, Anthropic's type, and the message.
REFUSALS = {
    "rate_limit": (429, "rate_limit_exceeded", "rate_limit_error", "Too many requests."),
    "quota": (429, "insufficient_quota", "rate_limit_error", "The quota is spent."),
    "unauthorized": (401, "invalid_api_key", "authentication_error", "The key is not valid."),
    "server_error": (500, "server_error", "api_error", "Something broke."),
    "overloaded": (529, "server_error", "overloaded_error", "Overloaded."),
    "overflow": (400, "context_length_exceeded", "invalid_request_error", "prompt is too long"),
    "policy": (400, "content_policy_violation", "invalid_request_error", "Refused by the content policy."),
    "bad_request": (400, "invalid_value", "invalid_request_error", "A value is out of range."),
    "redirect": (307, "moved", "api_error", "Moved."),
    "not_found": (404, "model_not_found", "not_found_error", "Not found."),
}


def refusal(dialect: str, kind: str) -> bytes:
    _, code, family, message = REFUSALS[kind]
    if dialect == "ollama":
        return json.encode({"error": "the input length exceeds the context length" if kind == "overflow" else message})
    if dialect == "openai":
        return json.encode({"error": {"message": message, "type": code, "param": None, "code": code}})
    details: Json = {"details": {"error_code": "enforced_spend_limit_reached"}} if kind == "quota" else {}
    return json.encode({"type": "error", "error": {"type": family, "message": message, **details}})


def error_frame(dialect: str) -> bytes:
    shape = {"openai": b"data: %b\n\n", "anthropic": b"event: error\ndata: %b\n\n", "ollama": b"%b\n"}[dialect]
    return shape % refusal(dialect, "overloaded")
