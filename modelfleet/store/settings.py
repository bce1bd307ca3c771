"""The settings that a router has published, for everyone else."""

import hashlib

from msgspec import json

from modelfleet.config.parsing import parse
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.store import keys
from modelfleet.store.connection import FORMAT, Script, Store

WRITE = Script("write")


async def publish(store: Store, settings: Settings) -> None:
    text = settings.model_dump_json(by_alias=True, exclude_unset=True)
    version = hashlib.sha256(text.encode()).hexdigest()[:16]
    await store.run(WRITE, "SETNX", keys.FORMAT, FORMAT)
    await store.run(WRITE, "HSET", keys.SETTINGS, "version", version, "json", text)


async def is_published(store: Store) -> bool:
    return bool(await store.call("EXISTS", keys.SETTINGS))


class PublishedSettings:
    """A copy that is read again only when its version has changed."""

    current: Settings

    def __init__(self, store: Store) -> None:
        self._store = store
        self.version = ""

    async def refresh(self) -> Settings:
        if await self._store.call("HGET", keys.SETTINGS, "version") != self.version.encode():
            version, text = await self._store.call("HMGET", keys.SETTINGS, "version", "json")
            if text is None:
                raise FleetError(
                    "not_ready", "No router has run on this store yet. Start `modelfleet up`.", retry_after=1
                )
            if version.decode() != self.version:
                self.current, self.version = parse(Settings, json.decode(text), code="invalid_config"), version.decode()
        return self.current
