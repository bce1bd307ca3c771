"""Complete plans, drafted once for many jobs and then priced for each."""

from functools import cached_property

from msgspec.structs import replace

from modelfleet.domain.money import Money
from modelfleet.domain.plans import Node, Plan
from modelfleet.routing.admission import latency_of, worst
from modelfleet.routing.costs import CERTAIN, dearest_cost, longest_path, reach
from modelfleet.routing.decision import NOT_APPLICABLE, Measures
from modelfleet.routing.outlines import Outline
from modelfleet.routing.traits import Traits
from modelfleet.routing.trees import Tree


class Draft:
    """A plan with no prices yet, and all that can be said of it without them."""

    def __init__(self, outline: Outline) -> None:
        tree = Tree(outline)
        self.outline, self.nodes, self.root = outline, tree.nodes, next(iter(tree.nodes))
        self._verdicts, self._tariffs, self._success = tree.verdicts, tree.tariffs, tree.success[self.root]
        self._chances = reach(self.nodes)
        called = [node for node in self.nodes.values() if node.model]
        self.models = tuple(dict.fromkeys(self._verdicts[node.id].name for node in called))
        self.local = not all(node.cloud for node in called)
        self.cloud = any(node.cloud for node in called)
        self.starts_in_cloud = called[0].cloud

    def priced(self, traits: Traits) -> Plan:
        quotes = {tariff: tariff.quote(traits) for tariff in set(self._tariffs.values())}
        nodes = self.nodes.copy()
        for id, tariff in self._tariffs.items():
            cap, expected, ceiling = quotes[tariff]
            nodes[id] = replace(nodes[id], max_output=cap, expected=expected, ceiling=ceiling)
        return Plan(self.root, nodes, dearest_cost(nodes))

    def first_ceiling(self, traits: Traits) -> Money:
        """No shorter form of it reserves less."""
        return self._tariffs[self.root].quote(traits)[2] if self.root in self._tariffs else 0

    def expected(self, plan: Plan) -> int:
        """In picodollars, times `costs.WHOLE`."""
        return sum([self._chances[id] * plan.nodes[id].expected for id in self._tariffs])

    @cached_property
    def shorter(self) -> "tuple[Draft, str] | None":
        cut = self.outline.shortened()
        return cut and (Draft(cut[0]), cut[1])

    @cached_property
    def measures(self) -> Measures:
        usual = self._usual(self.root)
        pressures = [verdict.pressure for verdict in self._verdicts.values() if not verdict.model.cloud]
        return Measures(
            failure=round(1 - self._success, 9),
            fallback_exposure=self._exposure(),
            latency=self._latency(self.nodes),
            usual_latency=self._latency(usual),
            energy=self._energy(self.nodes),
            usual_energy=self._energy(usual),
            pressure=worst(pressures) if pressures else NOT_APPLICABLE,
        )

    def _usual(self, id: str) -> dict[str, Node]:
        node = self.nodes[id]
        edges = tuple(edge for edge in node.edges if "ok" in edge.triggers)
        path = {id: replace(node, edges=edges)}
        for onward in (*node.branches, *(edge.target for edge in edges)):
            path |= self._usual(onward)
        return path

    def _latency(self, nodes: dict[str, Node]) -> float | None:
        waits = {id: latency_of(verdict.health) for id, verdict in self._verdicts.items() if id in nodes}
        if None in waits.values():
            return None
        # Only a first attempt waits behind the backlog: a job that has its plan goes before those that have none.
        starts = self.nodes[self.root].branches or (self.root,)
        backlog = max([self._verdicts[id].backlog for id in starts])
        return round(backlog + longest_path(nodes, lambda node: waits.get(node.id) or 0.0, join=max), 9)

    def _energy(self, nodes: dict[str, Node]) -> float | None:
        used = {id: verdict.energy for id, verdict in self._verdicts.items() if id in nodes and not verdict.model.cloud}
        if None in used.values():
            return None
        return round(longest_path(nodes, lambda node: used.get(node.id) or 0.0), 9) if used else NOT_APPLICABLE

    def _exposure(self) -> float:
        onward: dict[str, float] = {}
        for node in reversed(self.nodes.values()):
            later = sum(edge.chance / CERTAIN * onward[edge.target] for edge in node.edges)
            onward[node.id] = 1.0 if node.kind == "fallback" else later
        return round(onward[self.root], 9)
