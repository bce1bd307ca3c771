"""Batches that were made over HTTP. Any front may run one, under a lease.

mf:batch:ID         hash: the sealed order, the status and when each was reached, the counts
mf:batch:ID:done    bitmap of the lines whose output is stored
mf:batch:ID:lease   the runner that holds it
mf:batches:open     hash: id of each batch that has not ended -> its owner, or nothing once it is being cancelled
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec

from modelfleet.store import listing
from modelfleet.store.connection import Script, Store, pairs
from modelfleet.store.files import File, Files
from modelfleet.store.sealing import Keyring

Status: TypeAlias = Literal["validating", "in_progress", "cancelling", "completed", "failed", "expired", "cancelled"]
Outputs: TypeAlias = Sequence[tuple[int, bytes]]  # each line's index, and its output

PREFIX = "batch_"
_HOLD = Script("batch_hold")
_MOVE = Script("batch_move")


class Order(msgspec.Struct, frozen=True):
    """What is fixed when a batch is made."""

    id: str
    owner: str
    endpoint: str
    source: File
    output_file: str
    error_file: str
    completion_window: str
    metadata: dict[str, str] | None
    created_at: int
    expires_at: int
    kept_until: int
    output_lifetime: int  # seconds


class StoredBatch(msgspec.Struct, frozen=True):
    order: Order
    status: str
    error: str | None  # why it failed as a whole
    numbers: dict[str, int]  # `total`, `completed`, `failed`, and `STATUS_at` for each status reached


class Batches:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self.files = Files(store, keyring)
        self._store = store
        self._keyring = keyring

    async def create(self, order: Order, *, lifetime: float) -> None:
        await listing.add(self._store, PREFIX, order.owner, order.id, lifetime)
        sealed = self._keyring.seal(msgspec.json.encode(order), order.id)
        await self.move(order.id, ("new",), "validating", order=sealed, owner=order.owner, kept_until=order.kept_until)

    async def move(self, batch_id: str, since: Sequence[str], status: Status, **fields: str | bytes | int) -> bool:
        """Give it a new status, if it is in one of `since`."""
        flat = [part for pair in fields.items() for part in pair]
        return bool(await self._store.run(_MOVE, batch_id, " ".join(since), status, *flat, replicated=True))

    async def find(self, batch_id: str) -> StoredBatch | None:
        # Anything else would name one of the batch's other keys.
        if ":" in batch_id or not (fields := dict(pairs(await self._store.call("HGETALL", f"mf:batch:{batch_id}")))):
            return None
        order = msgspec.json.decode(self._keyring.open(fields.pop("order"), batch_id), type=Order)
        status, error = fields.pop("status").decode(), fields.pop("error", b"").decode()
        del fields["owner"]
        return StoredBatch(order, status, error or None, {name: int(value) for name, value in fields.items()})

    async def open(self) -> list[tuple[str, bytes]]:
        """Each batch that has not ended, oldest first, with the queue that it waits in."""
        return sorted(pairs(await self._store.call("HGETALL", "mf:batches:open")))

    async def forget(self, batch_id: str) -> None:
        """Drop a batch whose record expired while no front ran."""
        await self._store.call("HDEL", "mf:batches:open", batch_id)

    async def done(self, batch_id: str) -> bytes:
        return await self._store.call("GET", f"mf:batch:{batch_id}:done") or b""

    async def hold(self, order: Order, runner: str, lease: float, answers: Outputs, errors: Outputs) -> str | None:
        """Take or renew the lease, and store outputs. Returns the status, or None if it is not this runner's."""
        args: list[str | bytes | int] = [order.id, runner, int(lease * 1000), order.kept_until]
        for file_id, outputs in ((order.output_file, answers), (order.error_file, errors)):
            chunk = b"".join(output for _, output in outputs)
            args += [file_id, self.files.seal(file_id, chunk), len(chunk), len(outputs)]
        status = await self._store.run(_HOLD, *args, *(index for index, _ in (*answers, *errors)))
        return status.decode() if status else None


def is_done(bitmap: bytes, index: int) -> bool:
    return index // 8 < len(bitmap) and bool(bitmap[index // 8] & (0x80 >> index % 8))
