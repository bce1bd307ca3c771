"""What is stored of a route's vetting, beside each class's evidence."""

from msgspec import Struct, field

from modelfleet.domain.money import Money
from modelfleet.domain.routing_plan import Binding
from modelfleet.vetting.evidence import Account, Mean
from modelfleet.vetting.mix import Mix
from modelfleet.vetting.planning import Proposal
from modelfleet.vetting.samples import Order, Spend

_MOST_CREDIT, _CREDIT_SPREAD = 2000, 400  # jobs
_HOUR = 3600
_HOURS_KEPT = 31 * 24


class RouteState(Struct):
    bindings: dict[str, Binding] = field(default_factory=dict)
    mix: Mix = field(default_factory=Mix)
    primary: Mean = field(default_factory=Mean)
    account: Account = field(default_factory=Account)
    saved: dict[int, Money] = field(default_factory=dict)  # by the start of each hour
    replays: dict[str, Mean] = field(default_factory=dict)  # by model
    pending: dict[str, Order] = field(default_factory=dict)  # by job
    certified: Proposal = field(default_factory=Proposal)
    credit: float = 0.0  # differing answers that the tolerance allowed, and the plans' bounds left unused
    ways: dict[str, str] = field(default_factory=dict)  # by class: what is served, once operators have had their say
    version: int = 0
    controls: int = 0  # the serial of those that were last followed
    troubles: dict[str, str] = field(default_factory=dict)  # by model: why it could not be compared last time
    classes: int = 0
    batches: int = 0
    analyses: int = 0

    def earn(self, tolerance: float) -> None:
        """One more job was served under the certified plan."""
        self.credit = min(self.credit + tolerance - self.certified.bound, _MOST_CREDIT * tolerance)

    def leeway(self, tolerance: float) -> float:
        """Just after a shift, credit stands in for evidence, so that a sorted batch need not prove each class alone."""
        return min(max(self.credit, 0) / _CREDIT_SPREAD, tolerance) if self.mix.unsettled else 0.0

    def save(self, amount: Spend, at: float) -> None:
        hour = int(at // _HOUR) * _HOUR
        if hour not in self.saved:
            self.saved = {earlier: kept for earlier, kept in self.saved.items() if earlier > hour - _HOURS_KEPT * _HOUR}
        self.saved[hour] = self.saved.get(hour, 0) + amount.cost
