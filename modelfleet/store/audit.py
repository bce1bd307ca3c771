"""The audit log: every dispatch, refusal and verdict, with no content. Most are written by the step itself, in Lua."""

from collections.abc import AsyncIterator

from modelfleet.store import keys
from modelfleet.store.connection import Store, pairs

_PAGE = 1000


async def record(store: Store, event: str, **fields: str | int) -> None:
    flat = [item for pair in fields.items() for item in pair]
    await store.call("XADD", keys.AUDIT, "MAXLEN", "~", keys.AUDIT_ENTRIES, "*", "event", event, *flat)


async def entries(store: Store, *, after: str | None = None) -> AsyncIterator[dict[str, str]]:
    """Oldest first. An entry's `id` starts with its time in milliseconds."""
    while page := await store.call("XRANGE", keys.AUDIT, f"({after}" if after else "-", "+", "COUNT", _PAGE):
        for entry_id, fields in page:
            after = entry_id.decode()
            yield {"id": entry_id.decode(), **{name: value.decode() for name, value in pairs(fields)}}
