"""What is stored of a route's vetting, beside each class's evidence."""

from collections import Counter

from msgspec import Struct, field

from modelfleet.domain.money import Money
from modelfleet.domain.routing_plan import Binding
from modelfleet.vetting.evidence import Account, Mean
from modelfleet.vetting.mix import Mix
from modelfleet.vetting.planning import Proposal
from modelfleet.vetting.samples import Order, Spend

_HOUR = 3600
_HOURS_KEPT = 31 * 24


class RouteState(Struct):
    bindings: dict[str, Binding] = field(default_factory=dict)
    mix: Mix = field(default_factory=Mix)
    primary: Mean = field(default_factory=Mean)
    account: Account = field(default_factory=Account)
    saved: dict[int, Money] = field(default_factory=dict)  # by the start of each recent minute, or earlier hour
    replays: dict[str, Mean] = field(default_factory=dict)  # by model
    pending: dict[str, Order] = field(default_factory=dict)  # by job
    certified: Proposal = field(default_factory=Proposal)
    ways: dict[str, str] = field(default_factory=dict)  # by class: what is served, once operators have had their say
    version: int = 0
    controls: int = 0  # the serial of those that were last followed
    troubles: dict[str, str] = field(default_factory=dict)  # by model: why it could not be compared last time
    classes: int = 0
    batches: int = 0
    analyses: int = 0

    def save(self, amount: Spend, at: float) -> None:
        minute = int(at // 60) * 60
        if minute not in self.saved:
            folded: Counter[int] = Counter()
            for start, kept in self.saved.items():
                if start > minute - _HOURS_KEPT * _HOUR:
                    folded[start if start > minute - 3 * _HOUR else start // _HOUR * _HOUR] += kept
            self.saved = dict(folded)
        self.saved[minute] = self.saved.get(minute, 0) + amount.cost
