"""An API key's rate limits, which hold across all fronts."""

import asyncio
import math
from typing import Any

from modelfleet.config.keys import KeySettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.store import api_keys
from modelfleet.store.connection import Store

_CHARACTERS_PER_TOKEN = 4
_MEDIA_TOKENS = 1000
_MEDIA_PARTS = ("image_url", "input_audio", "file")
# A batch leaves the rest of each allowance to the same key's single requests.
_BATCH_SHARE = 0.5


async def admit(store: Store, key: KeySettings | None, body: Json) -> None:
    """Count a request against its key's limits, or refuse it."""
    if wait := await _draw(store, key, body, 1):
        message = f"This API key has reached its rate limit. Try again in {math.ceil(wait)} s"
        raise FleetError("rate_limit_exceeded", message, retry_after=wait)


async def pace(store: Store, key: KeySettings | None, body: Json) -> None:
    """Count a batch's line against its key's limits, once it fits."""
    while wait := await _draw(store, key, body, _BATCH_SHARE):
        await asyncio.sleep(wait)


async def _draw(store: Store, key: KeySettings | None, body: Json, share: float) -> float:
    if key is None or not (key.requests_per_minute or key.tokens_per_minute):
        return 0
    tokens = estimate_tokens(body) if key.tokens_per_minute else 0
    if key.tokens_per_minute and tokens > key.tokens_per_minute:
        raise FleetError(
            "rate_limit_exceeded",
            f"This request counts as {tokens:,} tokens, but its API key may use {key.tokens_per_minute:,} a minute. "
            "Shorten it, or lower its cap on output",
        )
    return await api_keys.draw(store, key, tokens, share=share)


def estimate_tokens(body: Json) -> int:
    """The input, roughly, and all the output that it asks for. The body has not been validated yet."""
    characters = 0
    unread: list[Any] = [value for name, value in body.items() if name != "model"]
    while unread:
        value = unread.pop()
        if isinstance(value, str):
            characters += len(value)
        elif isinstance(value, list):
            unread += value
        elif not isinstance(value, dict):
            characters += _CHARACTERS_PER_TOKEN
        elif (kind := value.get("type")) in _MEDIA_PARTS:
            characters += _MEDIA_TOKENS * _CHARACTERS_PER_TOKEN
            unread += (inner for name, inner in value.items() if name != kind)
        else:
            unread += value.values()
    cap = _count(body.get("max_completion_tokens")) or _count(body.get("max_tokens"))
    return math.ceil(characters / _CHARACTERS_PER_TOKEN) + cap * (_count(body.get("n")) or 1)


def _count(value: object) -> int:
    return max(value, 0) if isinstance(value, int) else 0
