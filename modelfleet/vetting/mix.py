"""Each class's share of a route's jobs, which starts afresh when traffic shifts."""

from collections import Counter
from math import log

from msgspec import Struct, field

_MEMORY = 4000  # jobs
_LEAST_HORIZON = 1500
_WINDOWS = (25, 50, 100, 200)
_SURPRISE = 12  # in nats


class Mix(Struct):
    counts: dict[str, float] = field(default_factory=dict)  # "" holds the prompts that fit no class
    latest: list[str] = field(default_factory=list)
    steady: int = 0  # jobs since the last shift
    shifted: bool = False

    @property
    def unsettled(self) -> bool:
        return self.shifted and self.steady < _LEAST_HORIZON

    @property
    def horizon(self) -> int:
        """How many more jobs of this mix to expect: as many again as there have been."""
        return max(self.steady, _LEAST_HORIZON)

    def add(self, class_id: str) -> None:
        self.steady += 1
        self.counts[class_id] = self.counts.get(class_id, 0) + 1
        self.latest.append(class_id)

    def move(self, source: str, target: str) -> None:
        """A job turned out to belong to a class that was found later."""
        self.counts[source] = max(self.counts.get(source, 0) - 1, 0)
        self.counts[target] = self.counts.get(target, 0) + 1

    def shares(self) -> dict[str, float]:
        del self.latest[: -_WINDOWS[-1]]
        total = sum(self.counts.values())
        surprise, window = max((self._surprise(window, total), window) for window in _WINDOWS)
        if surprise > _SURPRISE:
            self.latest = self.latest[-window:]
            self.counts, self.steady, self.shifted = dict(Counter(self.latest)), window, True
        elif total > _MEMORY:
            self.counts = {name: count * 0.75 for name, count in self.counts.items() if count > 0.1}
        total = sum(self.counts.values())
        return {name: count / total for name, count in self.counts.items() if count}

    def _surprise(self, window: int, total: float) -> float:
        """How unlikely the latest jobs are, for the class that has grown the most beside the jobs before them."""
        if len(self.latest) < window or total <= window:
            return 0.0
        most = 0.0
        for name, count in Counter(self.latest[-window:]).items():
            whole = self.counts.get(name, 0)
            if total > whole > count * total / window or whole < count:
                continue
            before = whole - count
            split = _fit(count, window) + _fit(before, total - window)
            most = max(most, split - _fit(whole, total))
        return most


def _fit(count: float, among: float) -> float:
    """The log-likelihood of a count at its own rate."""
    return sum(part * log(part / among) for part in (count, among - count) if part > 0)
