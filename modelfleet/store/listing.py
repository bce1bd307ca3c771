"""Lists of an owner's files or batches, newest last.

mf:list:KIND:OWNER   sorted set of ids, which sort by time; the owner `*` has everyone's
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeVar

from modelfleet.store.connection import Store

T = TypeVar("T")
EVERYONE = "*"
_PAGE = 200


def new_id(prefix: str, now: float) -> str:
    return f"{_stamp(prefix, now)}{secrets.token_hex(8)}"


def _stamp(prefix: str, time: float) -> str:
    return f"{prefix}{max(int(time * 1000), 0):012x}"


async def add(store: Store, prefix: str, owner: str, item: str, lifetime: float) -> None:
    """Also forgets what is older than `lifetime`, the most seconds that such an item is kept."""
    calls = []
    for key in (f"mf:list:{prefix}:{owner}", f"mf:list:{prefix}:{EVERYONE}"):
        calls += [
            store.call("ZADD", key, 0, item),
            store.call("ZREMRANGEBYLEX", key, "-", f"({_stamp(prefix, store.now() - lifetime)}"),
            store.call("EXPIRE", key, int(lifetime) + 1),
        ]
    await asyncio.gather(*calls)


async def page(
    store: Store,
    prefix: str,
    owner: str,
    load: Callable[[str], Awaitable[T | None]],
    *,
    after: str | None,
    most: int,
    oldest_first: bool = False,
) -> list[T]:
    """Up to `most` items beyond the id `after`. Those for which `load` gives None are passed over."""
    command, start, end = ("ZRANGEBYLEX", "-", "+") if oldest_first else ("ZREVRANGEBYLEX", "+", "-")
    found: list[T] = []
    while len(found) < most:
        ids = await store.call(
            command, f"mf:list:{prefix}:{owner}", f"({after}" if after else start, end, "LIMIT", 0, _PAGE
        )
        found += filter(None, await asyncio.gather(*(load(item.decode()) for item in ids)))
        if len(ids) < _PAGE:
            break
        after = ids[-1].decode()
    return found[:most]
