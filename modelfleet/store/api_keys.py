"""API keys, stored as digests, and the rate limits of each.

mf:api_keys          hash: SHA-256 of the secret -> the key's settings
mf:api_key_names     hash: name -> that digest
mf:api_key_rate:NAME hash: how much of the minute's allowances is in use
"""

import functools
import hashlib
import secrets

from modelfleet.config.keys import KeySettings
from modelfleet.config.parsing import nearest
from modelfleet.domain.errors import FleetError
from modelfleet.store.connection import Script, Store

_KEYS = "mf:api_keys"
_NAMES = "mf:api_key_names"
_SET = Script("api_key_set")
_RATE = Script("api_key_rate")


def _digest(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


@functools.lru_cache(maxsize=4096)
def _settings(stored: bytes) -> KeySettings:
    return KeySettings.model_validate_json(stored)


async def create(store: Store, key: KeySettings) -> str:
    """Returns the secret, which cannot be read back later."""
    secret = f"mf-{secrets.token_urlsafe(32)}"
    if not await store.run(_SET, key.name, _digest(secret), key.model_dump_json(by_alias=True, exclude_defaults=True)):
        raise FleetError("conflict", f"An API key is already named {key.name!r}. Revoke it, or choose another name")
    return secret


async def revoke(store: Store, name: str) -> None:
    if not await store.run(_SET, name):
        names = [key.name for key in await every(store)]
        raise FleetError("not_found", f"No API key is named {name!r}{nearest(name, names)}")


async def find(store: Store, secret: str) -> KeySettings | None:
    stored = await store.call("HGET", _KEYS, _digest(secret))
    return _settings(stored) if stored else None


async def named(store: Store, name: str) -> KeySettings | None:
    digest = await store.call("HGET", _NAMES, name)
    stored = digest and await store.call("HGET", _KEYS, digest)
    return _settings(stored) if stored else None


async def every(store: Store) -> list[KeySettings]:
    return sorted(map(_settings, await store.call("HVALS", _KEYS)), key=lambda key: key.name)


async def draw(store: Store, key: KeySettings, tokens: int, *, share: float) -> float:
    """Count one request if it fits in `share` of the key's allowances. Otherwise, the seconds until it will."""
    limits = (key.requests_per_minute or 0, key.tokens_per_minute or 0)
    return int(await store.run(_RATE, key.name, share, limits[0], 1, limits[1], tokens)) / 1000
