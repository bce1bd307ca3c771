"""How each model's recent attempts went, as `lua/lib/health.lua` records it."""

from msgspec import json

from modelfleet.domain.evidence import Health
from modelfleet.store import keys
from modelfleet.store.connection import Store, pairs

_DRAINED = 30  # seconds
_FORGOTTEN = 300


async def read(store: Store) -> dict[str, Health]:
    found = {}
    for model, text in pairs(await store.call("HGETALL", keys.HEALTH)):
        health = json.decode(text)
        # Old news fades, or a model that one bad spell ruled out would never get the attempt that clears it.
        idle = store.now() - health.get("at", 0) / 1000
        drained = "queue_wait" in health and idle > _DRAINED + 2 * health["seconds"]
        found[model] = Health(
            triggers=health["triggers"] if idle < _FORGOTTEN else {},
            seconds=health.get("seconds"),
            output_tokens=round(health["output_tokens"]) if "output_tokens" in health else None,
            queue_wait=0.0 if drained else health.get("queue_wait"),
            exclusion=health.get("reason") if health["closed_until"] > store.now() * 1000 else None,
        )
    return found
