"""A producer's hold on one job."""

import math
import time
from collections.abc import AsyncIterator

from msgspec import json

from modelfleet.adapters import frames_of
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import FINAL_STATES, Result
from modelfleet.store import jobs
from modelfleet.store.connection import Store, patiently
from modelfleet.store.listener import Listener, Signal
from modelfleet.store.record import JobRecord
from modelfleet.store.secrets import Secrets

_LOOK_EVERY = 10.0  # seconds, in case a notification went missing
_OUTAGE = 60.0  # seconds for which a wait outlasts the store's absence


class AsyncJob:
    def __init__(self, id: str, store: Store, secrets: Secrets, listener: Listener) -> None:
        self.id = id
        self._store = store
        self._secrets = secrets
        self._listener = listener
        self._unread: Signal | None = None

    def watch(self) -> str:
        """Call before submitting with the returned channel as a watcher, which saves the first read of a wait."""
        self._unread = self._listener.signal(self.id)
        return self._listener.channel

    async def status(self) -> Result:
        return (await jobs.read(self._store, self._secrets, self.id)).result

    async def wait(self, timeout: float | None = None, *, approval: bool = False) -> Result:
        """Where the job stands once it has ended or the time is up, or with `approval`, once it awaits one."""
        async for reading in self._readings(timeout, approval, -1):
            result = reading.result
        return result

    async def result(self, timeout: float | None = None) -> Result:
        """Raises FleetError if the job did not succeed, and TimeoutError if it goes on past `timeout` seconds."""
        result = await self.wait(timeout)
        if result.state not in FINAL_STATES:
            raise TimeoutError(f"Job {self.id} is still {result.state} after {timeout} s. It goes on.")
        result.answer()
        return result

    async def frames(self, start: int = 0, *, approval: bool = False) -> AsyncIterator[tuple[int, bytes]]:
        """Numbered runs of server-sent chunks, from number `start` until the job ends, however it does."""
        async for reading in self._readings(None, approval, start):
            for frames in reading.frames:
                yield start, frames
                start += 1
            if reading.result.response and not reading.streamed and start == 0:
                yield 0, frames_of(reading.result.response)

    async def stream(self) -> AsyncIterator[str]:
        """The answer's text as it arrives. Raises FleetError if the job then fails."""
        async for _, frames in self.frames():
            if text := text_in(frames):
                yield text
        await self.result()

    async def cancel(self) -> Result:
        """A job that has ended stays as it is."""
        await jobs.end(self._store, self.id, code="cancelled")
        return await self.status()

    async def erase(self) -> int:
        """Cancel the job and remove it, with all that came from it. Returns how many jobs that was."""
        return await jobs.erase(self._store, self.id)

    async def record(self) -> JobRecord:
        return await jobs.record(self._store, self._secrets, self.id)

    async def _readings(self, timeout: float | None, approval: bool, frames_from: int) -> AsyncIterator[jobs.Reading]:
        until = math.inf if timeout is None else time.monotonic() + timeout
        signal = self._listener.signal(self.id)
        seen, self._unread = (0 if self._unread else -1), None

        async def read() -> jobs.Reading:
            channel = self._listener.channel
            return await jobs.read(self._store, self._secrets, self.id, watcher=channel, frames_from=frames_from)

        while True:
            await signal.wait(seen, min(_LOOK_EVERY, until - time.monotonic()))
            seen = signal.changes
            try:
                reading = await patiently(read, min(_OUTAGE, until - time.monotonic()))
            except FleetError as error:
                error.job = self.id
                raise
            yield reading
            frames_from += len(reading.frames)
            state = reading.result.state
            if state in FINAL_STATES or (approval and state == "awaiting_approval") or time.monotonic() >= until:
                return

    def unwatch(self) -> None:
        """The job was there before `watch`, so it must be read before it is waited for."""
        self._unread = None


def text_in(frames: bytes) -> str:
    """The first choice's text in a run of server-sent chunks."""
    chunks = (json.decode(line[5:]) for line in frames.splitlines() if line.startswith(b"data:"))
    choices = (choice for chunk in chunks for choice in chunk.get("choices") or () if not choice.get("index"))
    return "".join((choice.get("delta") or {}).get("content") or "" for choice in choices)
