"""Uploaded files and batches' outputs, sealed in chunks.

mf:file:ID          the sealed description, present once the file is whole
mf:file:ID:chunks   list of sealed chunks
mf:files:bytes      hash: id -> size, and `total`
mf:files:expiry     sorted set: id by the time when its bytes stop counting
"""

from collections.abc import AsyncIterator

import msgspec

from modelfleet.domain.errors import FleetError
from modelfleet.store import listing
from modelfleet.store.connection import Script, Store
from modelfleet.store.sealing import Keyring

PREFIX = "file-"
CHUNK = 2**18
_UPLOAD_PATIENCE = 600  # seconds without a chunk, after which an upload is taken to be abandoned
_APPEND = Script("file_append", intake=True)
_SET = Script("file_set")


class File(msgspec.Struct, frozen=True):
    id: str
    owner: str
    filename: str
    purpose: str
    bytes: int
    created_at: int
    expires_at: int


class Files:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring

    def new_id(self) -> str:
        return listing.new_id(PREFIX, self._store.now())

    def seal(self, file_id: str, chunk: bytes) -> bytes:
        return self._keyring.seal(chunk, f"{file_id}:chunk")

    async def append(self, file_id: str, chunk: bytes, *, room: int) -> None:
        """`room` is the most that all files may hold together."""
        expires = int(self._store.now() + _UPLOAD_PATIENCE)
        refusal = await self._store.run(_APPEND, file_id, self.seal(file_id, chunk), len(chunk), expires, room)
        if refusal == b"backlog_full":
            raise FleetError("backlog_full", "Redis is nearly full. Try again when jobs have ended", retry_after=10)
        if refusal:
            message = f"Stored files have reached {room:,} bytes (`limits.files`). Delete some, and upload this again"
            raise FleetError("storage_full", message)

    async def size(self, file_id: str) -> int:
        return int(await self._store.call("HGET", "mf:files:bytes", file_id) or 0)

    async def keep(self, file: File, *, retention: float) -> None:
        """Make a file whose chunks are all there readable, until it expires."""
        await listing.add(self._store, PREFIX, file.owner, file.id, retention)
        sealed = self._keyring.seal(msgspec.json.encode(file), file.id)
        if not await self._store.run(_SET, file.id, sealed, file.bytes, file.expires_at, replicated=True):
            raise FleetError("conflict", "Part of the file expired before the rest arrived. Upload it again")

    async def delete(self, file_id: str) -> None:
        await self._store.run(_SET, file_id)

    async def find(self, file_id: str) -> File | None:
        # Anything else would name one of the file's other keys.
        sealed = ":" not in file_id and await self._store.call("GET", f"mf:file:{file_id}")
        return msgspec.json.decode(self._keyring.open(sealed, file_id), type=File) if sealed else None

    async def read(self, file: File) -> AsyncIterator[bytes]:
        index = size = 0
        while size < file.bytes:
            if not (sealed := await self._store.call("LINDEX", f"mf:file:{file.id}:chunks", index)):
                raise FleetError("not_found", f"{file.id} was deleted, or expired, while it was being read")
            chunk = self._keyring.open(sealed, f"{file.id}:chunk")
            index, size = index + 1, size + len(chunk)
            yield chunk
