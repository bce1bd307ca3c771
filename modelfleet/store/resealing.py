"""Moving all that is stored to the current content key, so that earlier ones can be destroyed without loss.

An attempt's envelope is left alone. One that no longer opens is made again by the router.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence

from modelfleet.domain.errors import FleetError
from modelfleet.store import keys
from modelfleet.store.connection import Script, Store
from modelfleet.store.sealing import Keyring
from modelfleet.store.secret_files import Version

_RESEAL = Script("reseal")
_FOLLOWED_WITHIN = 3.0  # seconds after a rotation, by which running processes seal with the new key
_MOST_PASSES = 4
_KEYS_PER_SCAN = 1000
_ITEMS_PER_READ = 16  # a file's chunks are large
# The keys that hold sealed bytes, how they hold them, and the place that those are sealed for.
_SEALED = (
    (re.compile(rf"{keys.JOB}([^:]+)"), ("HGET", "secret"), r"\1"),
    (re.compile(r"mf:batch:([^:]+)"), ("HGET", "order"), r"\1"),
    (re.compile(r"mf:file:([^:]+)"), ("GET",), r"\1"),
    (re.compile(r"mf:file:([^:]+):chunks"), ("LRANGE",), r"\1:chunk"),
    (re.compile(r"mf:vet:templates:.+"), ("LRANGE",), r"\g<0>"),
)


async def reseal(store: Store, versions: Sequence[Version]) -> int:
    """`versions` starts with the one in use. Returns how many items it moved, once a whole pass has found none."""
    current = Keyring("content", lambda: [versions[0].key])
    earlier = Keyring("content", lambda: [version.key for version in versions[1:]])
    await asyncio.sleep(min(_FOLLOWED_WITHIN, versions[0].created + _FOLLOWED_WITHIN - time.time()))
    total = 0
    for _ in range(_MOST_PASSES):
        moved, cursor = 0, None
        while cursor != b"0":
            cursor, found = await store.call("SCAN", cursor or 0, "MATCH", "mf:*", "COUNT", _KEYS_PER_SCAN)
            moved += sum(await asyncio.gather(*(_move(store, key.decode(), earlier, current) for key in found)))
        if not moved:
            return total
        total += moved
    raise FleetError("conflict", "Some process still seals with an earlier key. Run `keys issue` for each role first.")


async def _move(store: Store, key: str, earlier: Keyring, current: Keyring) -> int:
    moved = 0
    for pattern, reading, template in _SEALED:
        if found := pattern.fullmatch(key):
            place = found.expand(template)
            async for at, old in _items(store, key, *reading):
                try:
                    new = current.seal(earlier.open(old or b"", place), place)
                except FleetError:  # it has gone, is moved already, or is a `device` job
                    continue
                await store.run(_RESEAL, old or b"", new, at, keys=[key], replicated=True)
                moved += 1
    return moved


async def _items(store: Store, key: str, command: str, *field: str) -> AsyncIterator[tuple[str | int, bytes | None]]:
    if command != "LRANGE":
        yield "".join(field), await store.call(command, key, *field)
        return
    start = 0
    while page := await store.call(command, key, start, start + _ITEMS_PER_READ - 1):
        for item in enumerate(page, start):
            yield item
        start += len(page)
