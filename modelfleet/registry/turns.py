"""Keeps one model busy where a runtime cannot hold several, since a swap costs far more than an attempt."""

import asyncio
import time
from collections import Counter

_LINGER = 0.25  # seconds for which a model that has gone idle keeps its place, as its next attempt is on the way
_POLL = 0.02


class Turns:
    """The models of one runtime. Unknown needs or room hold nobody back."""

    def __init__(self) -> None:
        self.room: int | None = None
        self.needs: dict[str, int] = {}
        self._running: Counter[str] = Counter()
        self._left: dict[str, float] = {}
        self._overdue: dict[str, float] = {}  # by waiting model: when it may no longer be passed
        self._waiting: Counter[str] = Counter()

    def blocked(self, model: str) -> bool:
        if self.room is None or sum(self.needs.values()) <= self.room:
            return False
        now = time.monotonic()
        mine = self._overdue.get(model, now)
        rivals = {other for other, overdue in self._overdue.items() if overdue < min(now, mine)}
        rivals |= {other for other, running in self._running.items() if running}
        if mine >= now:
            rivals |= {other for other, left in self._left.items() if now - left < _LINGER}
        rivals.discard(model)
        return bool(rivals) and sum(self.needs.get(name, 0) for name in (model, *rivals)) > self.room

    async def enter(self, model: str, patience: float) -> None:
        if self.blocked(model):
            self._overdue.setdefault(model, time.monotonic() + patience)
            self._waiting[model] += 1
            try:
                while self.blocked(model):
                    await asyncio.sleep(_POLL)
            finally:
                self._waiting[model] -= 1
                if not self._waiting[model]:
                    del self._overdue[model]
        self._running[model] += 1

    def leave(self, model: str) -> None:
        self._running[model] -= 1
        self._left[model] = time.monotonic()
