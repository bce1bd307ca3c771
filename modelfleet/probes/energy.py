"""Energy counters, and each attempt's share of them."""

import threading
import time
from collections.abc import Callable

from modelfleet.probes.devices import Unreadable

MILLIJOULES = 3600  # in one mWh
MICROJOULES = 1000 * MILLIJOULES


class Counter:
    """A hardware counter in mWh that only rises. A fall is a wrap where `span` is known, and otherwise a reset."""

    def __init__(self, read: Callable[[], float], per_mwh: int, span: int = 0) -> None:
        self._read = read
        self._per_mwh = per_mwh
        self._span = span
        self._last: float | None = None
        self._total = self._taken = 0.0
        self._lock = threading.Lock()

    def __call__(self, max_age: float = 0) -> float:
        if time.monotonic() - self._taken < max_age:
            return self._total / self._per_mwh
        with self._lock:
            now = self._read()
            if self._last is not None:
                rise = now - self._last
                self._total += rise if rise >= 0 else rise + self._span if self._span else now
            self._last, self._taken = now, time.monotonic()
            return self._total / self._per_mwh


class Meter:
    """Splits one device's energy evenly among the attempts that are running at each moment."""

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read
        self._running = 0
        self._last: float | None = None
        self._share = 0.0  # what an attempt would have been given, had it been running all along
        self._gaps = 0

    def start(self) -> tuple[float, int]:
        self._advance()
        self._running += 1
        return self._share, self._gaps - (self._last is None)

    def stop(self, started: tuple[float, int]) -> float | None:
        """mWh, or None if the counter failed meanwhile."""
        self._advance()
        self._running -= 1
        share, gaps = started
        return self._share - share if gaps == self._gaps else None

    def _advance(self) -> None:
        try:
            now = self._read()
        except Unreadable:
            self._last = None
            self._gaps += 1
            return
        if self._running and self._last is not None:
            self._share += (now - self._last) / self._running
        self._last = now
