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
        self._now = asyncio.get_running_loop().time
        self._started = self._now()
        self._timeout = asyncio.timeout(None)
        self._first = ("first_token", timeouts.first_token) if tokens_show else ("total", timeouts.total)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._wait(*self._first)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            await self._timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            raise failures.silent(getattr(self._timeouts, self._limit), self._limit) from None

    def progressed(self, *, finished: bool = False) -> None:
        if self.first_token is None:
            self.first_token = self._now() - self._started
        self._wait("idle", min(self._timeouts.idle, _GRACE) if finished else self._timeouts.idle)

    def _wait(self, limit: str, seconds: float) -> None:
        due, end = self._now() + seconds, self._started + self._timeouts.total
        self._limit = limit if due < end else "total"
        self._timeout.reschedule(min(due, end))
