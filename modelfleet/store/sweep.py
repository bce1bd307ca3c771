"""The sweep: see `lua/sweep.lua`."""

from modelfleet.store.connection import Script, Store
from modelfleet.store.feeds import FEEDS

_SWEEP = Script("sweep")
_INTAKE_SHARE = 0.7  # of Redis's memory; the rest is for finishing what has been accepted


async def sweep(store: Store, *, lease: float, full: bool) -> None:
    await store.run(_SWEEP, int(lease * 1000), int(full), *FEEDS)


async def memory_is_short(store: Store) -> bool:
    lines = (await store.call("INFO", "memory")).decode().splitlines()
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    limit = int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0))
    return 0 < limit * _INTAKE_SHARE < int(info["used_memory"])
