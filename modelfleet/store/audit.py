"""The audit log: every dispatch, refusal and approval, with no content. The claim script writes the dispatches."""

from collections.abc import AsyncIterator

from modelfleet.store import keys
from modelfleet.store.connection import Store

ENTRIES = 200_000  # as in claim.lua
_PAGE = 1000


async def record(store: Store, event: str, **fields: str | int) -> None:
    pairs = [item for pair in fields.items() for item in pair]
    await store.call("XADD", keys.AUDIT, "MAXLEN", "~", ENTRIES, "*", "event", event, *pairs)


async def entries(store: Store, *, after: str | None = None) -> AsyncIterator[dict[str, str]]:
    """Oldest first. An entry's `id` starts with its time in milliseconds."""
    while page := await store.redis.xrange(keys.AUDIT, min=f"({after}" if after else "-", count=_PAGE):
        for entry_id, fields in page:
            after = entry_id.decode()
            yield {"id": entry_id.decode(), **{name.decode(): value.decode() for name, value in fields.items()}}
