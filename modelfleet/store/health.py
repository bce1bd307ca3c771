"""How each model's recent attempts went, as `lua/lib/health.lua` records it."""

import asyncio
from collections import Counter
from typing import get_args

from msgspec import json

from modelfleet.domain.evidence import Health, flow_of
from modelfleet.domain.jobs import Priority
from modelfleet.store import keys
from modelfleet.store.connection import Script, Store, pairs

_AHEAD = Script("ahead")
_DRAINED = 30  # seconds
_FORGOTTEN = 300


async def read(store: Store) -> dict[str, Health]:
    stored, waiting = await asyncio.gather(store.call("HGETALL", keys.HEALTH), store.run(_AHEAD))
    ahead: dict[str, Counter[str]] = {}
    for model, flow, jobs in waiting:
        band, key, route = flow.decode().split("|")
        ahead.setdefault(model.decode(), Counter())[flow_of(get_args(Priority)[int(band)], key, route)] += jobs
    found = {}
    for model, text in pairs(stored):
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
            ahead={flow: jobs for flow, jobs in ahead.get(model, {}).items() if jobs},
        )
    return found
