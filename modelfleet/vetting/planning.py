"""The boldest assignment of ways to classes that the evidence certifies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import sqrt

from modelfleet.vetting import bounds
from modelfleet.vetting.estimates import GUARD, PRICES, Estimate, picks, worthwhile
from modelfleet.vetting.evidence import OWN_PROMPTS, Evidence
from modelfleet.vetting.samples import models_in

_LEAST_PORTION = 0.25
_UPGRADES = 12
_WORTH_A_CHANGE = 1.02


class Outlook:
    """One class's options."""

    def __init__(self, evidence: Evidence, options: list[Estimate], worth: float, tolerance: float) -> None:
        # A second model takes time and slots even where it is free, so one that is nearly always right serves alone.
        sure = {
            way for way, tally in evidence.tallies.items() if GUARD * (tally.diverged + 1) <= tolerance * tally.compared
        }
        options = [option for option in options if "+" not in option.way or sure.isdisjoint(models_in(option.way))]
        self.evidence = evidence
        self.options = {option.way: option for option in options}
        self.worth = worth
        hopeful = [option for option in options if worthwhile(option) and option.divergence < GUARD * tolerance]
        self.hopes = picks(hopeful, worth, tolerance)
        fit = [option for option in options if not evidence.watch.suspended and self._guard(option, tolerance)]
        self.fit = {option.way for option in fit}
        self.picks = self.hopes if fit == hopeful else picks(fit, worth, tolerance)

    def _guard(self, option: Estimate, tolerance: float) -> bool:
        tally = self.evidence.tallies.get(option.way)
        if tally is None or len(tally.prompts) < OWN_PROMPTS:
            return False
        return worthwhile(option) and tally.divergence < GUARD * tolerance


@dataclass(frozen=True)
class Proposal:
    ways: dict[str, tuple[str, int]] = field(default_factory=dict)  # by class: the way, and the rank of its price
    rank: int = 0  # of the price for the other classes
    divergence: float = 0.0
    bound: float = 0.0
    saving: float = 0.0
    portion: float = 1.0  # of each class's jobs that its way serves; the three figures above allow for it


class Planner:
    """`in_part` lets a plan that is not yet proven serve so small a portion of its jobs that the bound still holds.

    That is for the time after a shift, as in a sorted batch, where each class must be proven on its own.
    """

    def __init__(
        self,
        outlooks: Mapping[str, Outlook],
        shares: Mapping[str, float],
        tolerance: float,
        risk: float,
        *,
        in_part: bool,
    ) -> None:
        self._ceiling = tolerance / _LEAST_PORTION if in_part else tolerance
        self._outlooks = outlooks
        self._shares = shares
        self._tolerance = tolerance
        self._risk = risk
        self._ready = {name: outlook for name, outlook in outlooks.items() if outlook.fit}

    def plan(self, current: Proposal) -> Proposal:
        best = self._upgraded(self._by_price())
        kept = {
            name: pick
            for name, pick in current.ways.items()
            if name in self._ready and pick[0] in self._ready[name].fit
        }
        standing = self.certify(kept, current.rank)
        return standing if standing and standing.saving * _WORTH_A_CHANGE >= best.saving > 0 else best

    def frontier(self, comparisons: float) -> int:
        """The rank of the boldest price that so many comparisons might certify."""
        room = self._ceiling - 3 * sqrt(self._tolerance / comparisons)
        room = min(max(room, 0.4 * self._tolerance), 0.9 * self._tolerance)
        present = [
            (share, self._outlooks[name].hopes) for name, share in self._shares.items() if name in self._outlooks
        ]
        for rank in reversed(range(len(PRICES))):
            divergence = sum(share * pick.divergence for share, hopes in present if (pick := hopes[rank]))
            if divergence <= room:
                return rank
        return 0

    def promise(self, rank: int) -> float:
        """The share of the bill that a price's picks would save, in the classes that are past their first samples."""
        picked = ((self._shares.get(name, 0), outlook, outlook.picks[rank]) for name, outlook in self._ready.items())
        return sum(share * outlook.worth * pick.saving for share, outlook, pick in picked if pick)

    def certify(self, ways: dict[str, tuple[str, int]], rank: int) -> Proposal | None:
        """Ways that were picked for their good samples look better than they are, so that optimism is added back.

        No class counts as better than its estimate, which leans on the other classes. And if the picks did worse on
        comparisons that were made after them, the bound goes up by the gap.
        """
        strata, saving, fresh = [], 0.0, 0.0
        for name, outlook in self._ready.items():
            if share := self._shares.get(name):
                way, own_rank = ways.get(name, ("", rank))
                compared, diverged = outlook.evidence.fresh[own_rank] if outlook.evidence.fresh else (0, 0)
                if way:
                    tally, option = outlook.evidence.tallies[way], outlook.options[way]
                    rate = max(tally.divergence, option.divergence)
                    strata.append(bounds.Stratum(share, tally.compared, rate * tally.compared))
                    saving += share * outlook.worth * option.saving
                fresh += share * diverged / (compared + OWN_PROMPTS)
        seen = bounds.estimate(strata)
        divergence = max(seen, fresh) if strata else 0.0
        if divergence > self._tolerance:
            return None
        bound = bounds.upper_bound(strata, self._tolerance, self._risk) + divergence - seen
        if bound > self._ceiling:
            return None
        portion = self._tolerance / max(bound, self._tolerance)
        return Proposal(ways, rank, portion * divergence, min(bound, self._tolerance), portion * saving, portion)

    def _by_price(self) -> Proposal:
        tried, best = None, None
        for rank in reversed(range(len(PRICES))):
            ways = {name: pick.way for name, outlook in self._ready.items() if (pick := outlook.picks[rank])}
            if ways != tried and (plan := self.certify({name: (way, rank) for name, way in ways.items()}, rank)):
                best = plan if best is None or plan.saving > best.saving else best
                if plan.portion == 1:
                    break
            tried = ways
        return best or Proposal()

    def _upgraded(self, plan: Proposal) -> Proposal:
        """One price moves many classes at once. Single classes, the most rewarding first, use what room is left."""
        steps = sorted(
            (rank, -self._shares[name], name, pick.way)
            for name, outlook in self._ready.items()
            if name in self._shares
            for rank, pick in enumerate(outlook.picks)
            if pick and rank >= plan.rank and (rank == 0 or pick is not outlook.picks[rank - 1])
        )
        for rank, _, name, way in steps[:_UPGRADES]:
            if plan.ways.get(name, ("",))[0] != way:
                bolder = self.certify(plan.ways | {name: (way, rank)}, plan.rank)
                plan = bolder if bolder and bolder.saving > plan.saving else plan
        return plan
