"""Keeps watch over an offloaded class: which jobs are audited, and when it is taken back."""

from math import log, sqrt
from random import Random
from typing import Literal

from msgspec import Struct

BLOCK = 33  # one job in each is audited
_FOLLOW_UPS = 2
_STREAK = 3
_WARY, _ALARM = 2.0, 5.0  # levels of the drift, in nats
_WARY_CHANCE = 0.25
_PROBATION = 12  # comparisons

Verdict = Literal["slipped", "restored", "quarantined"]


class Watch(Struct, omit_defaults=True):
    position: int = 0  # in the block
    picked: int = 0
    owed: int = 0  # audits that follow a disagreement
    streak: int = 0
    drift: float = 0.0  # a CUSUM: it forgets good runs, so that a long record cannot hide a drop
    audited: float = 0.0  # when the latest job to pass was routed
    suspended: str | None = None  # the way that is on probation
    usual: float = 0.0  # its divergence until then
    tried: int = 0
    failed: int = 0

    def due(self, random: Random) -> bool:
        """Whether the class's next job is audited. Every job has the same chance, and no gap is long."""
        if self.position == 0:
            self.picked = random.randrange(BLOCK)
        due = self.position == self.picked
        self.position = (self.position + 1) % BLOCK
        if self.owed:
            self.owed -= 1
            return True
        return due or (self.drift > _WARY and random.random() < _WARY_CHANCE)

    def audit(self, way: str, diverged: bool, at: float, usual: float, tolerance: float) -> Verdict | None:
        """`usual` is the way's divergence so far. `slipped` means that its record no longer describes it."""
        before = min(max(usual, tolerance / 2), 0.8)
        after = min(before + max(before, tolerance), 0.9)
        self.drift = max(self.drift + log(after / before if diverged else (1 - after) / (1 - before)), 0)
        self.streak = self.streak + 1 if diverged else 0
        if diverged:
            self.owed = _FOLLOW_UPS
        else:
            self.audited = max(self.audited, at)
        slipped = self.drift > _ALARM
        if slipped or self.streak >= _STREAK:
            self.suspended, self.usual = way, usual
            self.streak = self.owed = self.tried = self.failed = 0
        if slipped:
            self.drift = 0
        return "slipped" if slipped else None

    def retry(self, diverged: bool, tolerance: float) -> Verdict | None:
        """A fresh comparison of a suspended way, which must do about as well as it used to."""
        self.tried += 1
        self.failed += diverged
        rate = min(max(self.usual, tolerance), 0.5)
        if self.failed > _PROBATION * rate + 2 * sqrt(_PROBATION * rate * (1 - rate)):
            self.suspended, self.drift = None, 0
            return "quarantined"
        if self.tried >= _PROBATION:
            self.suspended = None
            return "restored"
        return None
