"""Which jobs are compared, and with which secondaries: where it is likely to pay, and within a cap."""

from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random

from modelfleet.config.routes import RouteSettings
from modelfleet.vetting.estimates import GUARD, PRICES, Estimate, harm, least_price, worthwhile
from modelfleet.vetting.evidence import OWN_PROMPTS, Tally
from modelfleet.vetting.planning import Outlook, Planner
from modelfleet.vetting.samples import Order, Sample, Spend, models_in, name_of
from modelfleet.vetting.state import RouteState

_HOPE = 1.3  # standard deviations of doubt that a way is given the benefit of
_FIRST_FAULTS = 2
_RETURN = 3  # times its cost, that a comparison must promise
_SECOND_CHANCE = 0.005  # that a secondary which was given up on is tried on a job all the same
_CANARY_SAMPLES = 200  # in each class, after which a canary gets second chances only
_MOST_MODELS = 4  # for one job
_MOST_PENDING = 256
_LEAST_PENDING = 8
_ROUND = 6  # disagreements at the tolerance: a class has no more comparisons under way than would show so many


class Sampler:
    """Serves one analysis."""

    def __init__(
        self,
        route: RouteSettings,
        state: RouteState,
        shares: Mapping[str, float],
        planner: Planner,
        random: Random,
    ) -> None:
        self._route, self._state = route, state
        self._shares, self._rank, self._random = shares, planner.frontier(state.mix.horizon / 4), random
        self._gains: dict[str, dict[str, float]] = {}
        account, usual = state.account, state.primary.spend
        # In average jobs of the primary. Most of the stake is put up only against a saving that is in sight,
        # and only half of what has been saved goes into more vetting.
        stake, promised = route.vetting.stake, planner.promise(self._rank) * state.mix.horizon
        limit = max(min(stake / 3 + promised / 4, stake), route.vetting.max_loss * account.jobs)
        self._purse = limit + max(self._jobs(account.baseline - account.served), 0) / 2
        self._spent = self._jobs(sum((order.expected for order in state.pending.values()), account.vetting))
        self._waiting = Counter(order.class_id for order in state.pending.values())
        self._unknown = usual.times(0.25)

    def order(self, sample: Sample, name: str, outlook: Outlook, allowed: Sequence[str]) -> Order | None:
        """The choice never depends on how the job turned out, or the comparisons would be biased."""
        watch, serving, ran = outlook.evidence.watch, self._state.ways.get(name), sample.choice.way
        due = serving and (watch.due(self._random) or sample.choice.behind)
        required = models_in(way) if (way := watch.suspended or (serving if due else None)) else []
        if len(self._state.pending) >= _MOST_PENDING * (2 if required else 1):
            return None
        # A few more than are needed keep the evidence coming, and a flood of them would only cost.
        if required and not ran and self._waiting[name] >= _LEAST_PENDING:
            required = []
        if name not in self._gains:
            self._gains[name] = self._appetite(name, outlook, allowed)
        # A way that often turns to the primary has often paid for its answer already.
        held = outlook.options.get(name_of(ran)) if ran else None
        primary = outlook.evidence.primary.spend.times(max(held.saving, 0) if held else bool(ran))
        models = self._worth_asking(sample, name, outlook, allowed, 0 if required else self._jobs(primary))
        if not ran and self._spent < self._purse:
            models += [model for model in self._route.canaries if self._curious(outlook, model)]
        if not models and not required:
            return None
        models = list(dict.fromkeys([*required, *models, *(ran.models if ran else ())]))
        expected = sum((self._replay(model) for model in models if not ran or model not in ran.models), primary)
        self._spent += self._jobs(expected)
        self._waiting[name] += 1
        self._state.pending[sample.job] = Order(sample, name, tuple(models), expected)
        return self._state.pending[sample.job]

    def _worth_asking(
        self, sample: Sample, name: str, outlook: Outlook, allowed: Sequence[str], overhead: float
    ) -> list[str]:
        """`overhead` is what the primary's answer would cost. The emptier the purse, the more a replay must promise."""
        left = 1 - self._spent / self._purse
        if left <= 0 or self._waiting[name] * self._route.tolerance >= _ROUND:
            return []
        gains = self._gains[name]
        if not sample.choice.way and self._random.random() < _SECOND_CHANCE:
            return self._random.sample(allowed, min(len(allowed), _MOST_MODELS))
        wanted: list[str] = []
        for way in sorted(gains, key=lambda way: -gains[way]):
            more = [model for model in models_in(way) if model not in wanted]
            cost = (0 if wanted else overhead) + sum(self._jobs(self._replay(model)) for model in more)
            if gains[way] * left > _RETURN * cost and len(wanted) + len(more) <= _MOST_MODELS:
                wanted += more
        return wanted

    def _appetite(self, name: str, outlook: Outlook, allowed: Sequence[str]) -> dict[str, float]:
        """By way: the likely saving over the class's future, for each comparison that it would take to prove it."""
        share, tolerance = self._shares.get(name, 0), self._route.tolerance
        future = outlook.worth * max(share * self._state.mix.horizon, 1)
        price, hope, serving = PRICES[self._rank] / outlook.worth, outlook.hopes[self._rank], self._state.ways.get(name)
        if hope:
            price = max(price, least_price(tolerance))

        def value(option: Estimate | None, doubts: float = 0) -> float:
            return option.saving - price * harm(option, doubts) if option else 0

        gains = {}
        for model in allowed:
            # Whatever it did elsewhere, a secondary gets a look in each class, until it has been wrong twice.
            tally = outlook.evidence.tallies.get(model) or Tally()
            if tally.compared < OWN_PROMPTS and tally.diverged < _FIRST_FAULTS:
                gains[model] = (1 - self._jobs(self._replay(model))) * future / OWN_PROMPTS
        for option in outlook.options.values():
            least = option.divergence - _HOPE * option.doubt
            if not worthwhile(option) or least >= GUARD * tolerance or least * share > tolerance:
                continue
            gain = value(option, _HOPE) - value(hope)
            if option is hope:
                held = outlook.options.get(serving or "")
                gain = max(gain, option.saving - (held.saving * self._state.certified.portion if held else 0))
            gains[option.way] = max(gains.get(option.way, 0), gain * future / (option.compared + OWN_PROMPTS))
        return gains

    def _curious(self, outlook: Outlook, canary: str) -> bool:
        compared = outlook.evidence.tallies.get(canary, Tally()).compared
        return compared < _CANARY_SAMPLES or self._random.random() < _SECOND_CHANCE

    def _replay(self, model: str) -> Spend:
        return self._state.replays[model].spend if model in self._state.replays else self._unknown

    def _jobs(self, spend: Spend) -> float:
        """In average jobs of the primary: by money, or by run time where the primary is free."""
        usual = self._state.primary.spend
        if usual.cost:
            return spend.cost / usual.cost
        return spend.seconds / usual.seconds if usual.seconds else 0.0
