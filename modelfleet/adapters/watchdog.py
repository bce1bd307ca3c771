"""An attempt's three time-outs, on one timer."""

import asyncio
from types import TracebackType
from typing import Self

from modelfleet.adapters import failures
from modelfleet.config.routes import Timeouts

_GRACE = 2.0  # seconds to wait for usage once the answer is whole


class Watchdog:
    """Cancels its block at a time-out, and raises AttemptError in its place."""

    def __init__(self, timeouts: Timeouts, *, tokens_show: bool) -> None:
        """Where tokens do not show, silence cannot be told from work, and only the total applies."""
        self.first_token: float | None = None
        self._timeouts = timeouts
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self._block = asyncio.timeout(None)
        self._limit = "first_token" if tokens_show else "total"
        self._due: float = self._started + getattr(timeouts, self._limit)
        self._shortest = min(timeouts.idle, _GRACE)

    async def __aenter__(self) -> Self:
        await self._block.__aenter__()
        self._look()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._timer.cancel()
        try:
            await self._block.__aexit__(kind, error, trace)
        except TimeoutError:
            raise failures.silent(getattr(self._timeouts, self._passed), self._passed) from None

    def progressed(self, *, finished: bool = False) -> None:
        now = self._loop.time()
        if self.first_token is None:
            self.first_token = now - self._started
        self._limit, self._due = "idle", now + (self._shortest if finished else self._timeouts.idle)

    def _look(self) -> None:
        # It looks again before any wait that a token could start has run out, so tokens need not touch the timer.
        now, end = self._loop.time(), self._started + self._timeouts.total
        self._timer = self._loop.call_at(min(self._due, end, now + self._shortest), self._look)
        if now >= min(self._due, end):
            self._timer.cancel()
            self._passed = "total" if end <= self._due else self._limit
            self._block.reschedule(now)
