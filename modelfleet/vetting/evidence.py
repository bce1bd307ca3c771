"""All that is known of one class."""

from collections.abc import Collection

from msgspec import Struct, field

from modelfleet.vetting.audits import Watch
from modelfleet.vetting.samples import Comparison, Sample, Spend, Trial, models_in

OWN_PROMPTS = 10  # distinct ones, that a way must have been compared on
_SIZE_FACTOR, _SIZE_SLACK = 2, 100


class Tally(Struct, array_like=True):
    """The comparisons of one way."""

    compared: float = 0
    diverged: float = 0
    spend: Spend = Spend()
    primary: Spend = Spend()  # on the same prompts
    prompts: list[int] = field(default_factory=list)  # the first few distinct ones

    @property
    def divergence(self) -> float:
        return self.diverged / self.compared if self.compared else 0.0

    def add(self, trial: Trial, comparison: Comparison, sign: int = 1) -> None:
        self.compared = max(self.compared + sign, 0)
        self.diverged = min(max(self.diverged + sign * trial.diverged, 0), self.compared)
        self.spend += trial.spend.times(sign)
        self.primary += comparison.primary.times(sign)
        if comparison.prompt in self.prompts:
            if sign < 0:
                self.prompts.remove(comparison.prompt)
        elif sign > 0 and len(self.prompts) < OWN_PROMPTS:
            self.prompts.append(comparison.prompt)

    def fade(self, compared: float) -> None:
        """Let it count for so many comparisons at most."""
        if self.compared > compared:
            factor = compared / self.compared
            self.compared, self.diverged = compared, self.diverged * factor
            self.spend, self.primary = self.spend.times(factor), self.primary.times(factor)


class Account(Struct, array_like=True):
    jobs: int = 0
    offloaded: int = 0
    baseline: Spend = Spend()  # had the primary served every job; an estimate for those that it did not
    served: Spend = Spend()
    vetting: Spend = Spend()  # replays, judges and audits

    @property
    def saved(self) -> Spend:
        return self.baseline - self.served - self.vetting

    def book(self, sample: Sample, baseline: Spend, sign: int = 1) -> None:
        self.jobs += sign
        self.offloaded += sign * sample.offloaded
        self.baseline += baseline.times(sign)
        self.served += sample.spend.times(sign)


class Mean(Struct, array_like=True):
    """Of what the primary takes for a job. It follows a change of price within a few hundred."""

    count: int = 0
    spend: Spend = Spend()

    def add(self, spend: Spend) -> None:
        self.count += 1
        self.spend += (spend - self.spend).times(1 / min(self.count, 300))

    def remove(self, spend: Spend) -> None:
        self.count = max(self.count - 1, 0)
        if 0 < self.count < 300:
            rest = self.spend + (self.spend - spend).times(1 / self.count)
            self.spend = Spend(max(rest.cost, 0), max(rest.seconds, 0))


class Evidence(Struct, omit_defaults=True):
    tallies: dict[str, Tally] = field(default_factory=dict)  # by the way's name
    # For each price: comparisons, and those that diverged, of the way that had been picked before each was made.
    fresh: list[tuple[int, int]] = field(default_factory=list)
    sizes: tuple[int, int] | None = None  # of the prompts that a secondary has answered like the primary
    primary: Mean = field(default_factory=Mean)
    watch: Watch = field(default_factory=Watch)
    quarantined: dict[str, float] = field(default_factory=dict)  # by model: until when
    account: Account = field(default_factory=Account)
    seen: float = 0.0

    @property
    def vetted_sizes(self) -> tuple[int, int]:
        smallest, largest = self.sizes or (0, 0)
        return max(smallest // _SIZE_FACTOR - _SIZE_SLACK, 0), largest * _SIZE_FACTOR + _SIZE_SLACK

    def add(self, comparison: Comparison, size: int, memory: float) -> None:
        for way, trial in comparison.trials.items():
            tally = self.tallies.setdefault(way, Tally())
            tally.add(trial, comparison)
            tally.fade(memory)
        if any(way in comparison.secondaries and not trial.diverged for way, trial in comparison.trials.items()):
            smallest, largest = self.sizes or (size, size)
            self.sizes = (min(smallest, size), max(largest, size))

    def remove(self, comparison: Comparison) -> None:
        for way in comparison.trials.keys() & self.tallies.keys():
            self.tallies[way].add(comparison.trials[way], comparison, -1)
            if self.tallies[way].compared < 1:
                del self.tallies[way]

    def forget(self, models: Collection[str]) -> None:
        kept = {way: tally for way, tally in self.tallies.items() if not any(m in models for m in models_in(way))}
        if len(kept) < len(self.tallies):
            self.tallies, self.fresh = kept, []
        if self.watch.suspended not in kept:
            self.watch.suspended = None
