"""Sorts a provider's errors into the triggers of a plan's edges, by body as well as by status."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from modelfleet.domain.plans import AttemptError, Trigger

LONG_WAIT = 10.0  # seconds: past this, a fallback serves the job better than waiting does
_LONGEST_WAIT = 3600.0  # a wild header must not shut a model out for days
# What reading a document of the wrong shape raises.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_QUOTA = re.compile(r"insufficient_quota|credit_balance|spend_limit|usage_limit_exceeded")
# Anthropic's 400s. Matched at a message's start, since the rest may quote a caller, and the verdict shuts out all.
_QUOTA_MESSAGE = re.compile(r"your credit balance is too low|you have reached your specified .*usage limits", re.I)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long|input is too long"
    r"|exceeds? (the )?(available |model.s )?context|maximum model length|exceeds the maximum number of tokens"
    r"|too large to process"
)
_POLICY = re.compile(r"content.(policy|filter|management)|moderation|invalid_prompt")
# llama-server answers these bad requests with a 500.
_BAD_REQUEST = re.compile(r"json\.exception|input is not supported|requires --jinja")
# An error inside a 200 has no status of its own, only a type.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def from_status(status: int, headers: Mapping[str, str], body: bytes) -> AttemptError:
    """The provider turned the call down, so nothing is billed."""
    try:
        document = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        document = body.decode(errors="replace")
    error = document.get("error") or document if isinstance(document, dict) else document
    return _failure(status, error, headers, billable=False)


def from_reply(error: Any) -> AttemptError:
    """An error that came after a 200, when the provider may have begun to bill."""
    status = 500
    if isinstance(error, dict):
        code = error.get("code")
        status = code if isinstance(code, int) and code >= 400 else _STATUS_OF_TYPE.get(str(error.get("type")), 500)
    return _failure(status, error, {}, billable=True)


def malformed() -> AttemptError:
    return AttemptError("transient", "malformed_reply", "The model's reply cannot be read.", billable=True)


def cut() -> AttemptError:
    return AttemptError("transient", "provider_error", "The model's answer broke off before its end.", billable=True)


def silent(seconds: float, waited_for: str) -> AttemptError:
    message = f"The model ran past its `{waited_for}` time-out of {seconds:g} s."
    return AttemptError("timeout", "provider_timeout", message, billable=True)


def _failure(status: int, error: Any, headers: Mapping[str, str], *, billable: bool) -> AttemptError:
    reason = error.get("message") or error.get("detail") or error if isinstance(error, dict) else error
    message = str(reason).strip()[:2000] or f"The provider answered with status {status}."
    wait = _retry_after(headers)
    trigger, code = _classify(status, message, str(error)[:4000].lower())
    if code == "provider_key_refused":  # providers quote a part of the key
        message = f"The provider refused the fleet's key (status {status}). Check the model's `api_key_env`."
    elif status < 400:
        message = f"The provider answered with a redirect ({status}), which is never followed. Check the model's `url`."
    if trigger in ("transient", "rate_limited") and (
        (wait or 0) > LONG_WAIT or headers.get("x-should-retry") == "false"
    ):
        trigger = "unavailable"
    return AttemptError(trigger, code, message, billable=billable, retry_after=wait)


def _classify(status: int, message: str, text: str) -> tuple[Trigger, str]:
    if status == 402 or (status == 429 and _QUOTA.search(text)) or _QUOTA_MESSAGE.match(message):
        return "unavailable", "provider_quota_spent"
    if status == 429:
        return "rate_limited", "rate_limit_exceeded"
    if _OVERFLOW.search(text):
        return "overflow", "context_length_exceeded"
    if status < 500 and _POLICY.search(text):
        return "rejected", "content_policy_violation"
    if status in (401, 403):
        return "unavailable", "provider_key_refused"
    if status < 400 or status in (404, 405, 501):
        return "unavailable", "provider_error"
    if (status >= 500 and not _BAD_REQUEST.search(text)) or status in (408, 409):
        return "transient", "provider_error"
    return "rejected", "invalid_request"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds_of in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        try:
            seconds: float = seconds_of(headers[name])
        except (KeyError, ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return min(max(seconds, 0.0), _LONGEST_WAIT)
    return None
