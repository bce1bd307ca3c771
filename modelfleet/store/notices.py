"""The `notify` feed, shared among routers."""

from modelfleet.store.connection import Script, Store

_TAKE = Script("notices_take")


async def take(store: Store, most: int, lease: float) -> list[str]:
    """The jobs whose notices are due. Those not marked done within `lease` seconds fall due again."""
    return [job.decode() for job in await store.run(_TAKE, most, int(lease * 1000))]
