"""Jobs that have ended, for whoever follows up on them. An entry stays until it is marked done."""

from collections.abc import Collection

from modelfleet.store import keys
from modelfleet.store.connection import Script, Store

FEEDS = ("collect", "notify")
_WAKE = Script("wake")


class Feed:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._key = keys.FEED + name

    async def pending(self, most: int = 1000) -> list[tuple[str, float]]:
        """The jobs that are due, oldest first, each with the time that it ended or was put off until."""
        due = (self._store.now() + 0.25) * 1000
        flat = await self._store.call("ZRANGE", self._key, "-inf", due, "BYSCORE", "LIMIT", 0, most, "WITHSCORES")
        return [(job.decode(), float(at) / 1000) for job, at in zip(flat[::2], flat[1::2], strict=True)]

    async def done(self, jobs: Collection[str]) -> None:
        if jobs:
            await self._store.call("ZREM", self._key, *jobs)

    async def put_off(self, job: str, until: float) -> None:
        await self._store.call("ZADD", self._key, "XX", int(until * 1000), job)

    async def size(self) -> int:
        return int(await self._store.call("ZCARD", self._key))


async def wake(store: Store, queue: str) -> None:
    """Send the task that is named like `queue`, unless a message waits there already."""
    await store.run(_WAKE, queue)
