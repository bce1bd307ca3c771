"""Complete plans, drafted once for many jobs and then priced for each."""

from collections.abc import Callable, Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from modelfleet.domain.plans import Edge, Node, NodeKind, Plan, Step, Trigger, Way
from modelfleet.routing import odds
from modelfleet.routing.admission import Verdict, latency_of, worst
from modelfleet.routing.costs import CERTAIN, Tariff, dearest_cost, longest_path, reach
from modelfleet.routing.decision import NOT_APPLICABLE, Measures
from modelfleet.routing.traits import Traits

_Targets = Mapping[Trigger, str | None]


class Try(Struct, frozen=True):
    verdict: Verdict
    kind: NodeKind


class Consultant(Struct, frozen=True):
    verdict: Verdict
    release: str | None


class Outline(Struct, frozen=True):
    """Who takes part in a plan. Secondaries or consultants go first, and then the tries, in order."""

    added: Callable[[Step, str, str | None], int]  # bytes of instructions, by step, model and release rule
    tries: tuple[Try, ...] = ()
    way: Way | None = None
    secondaries: tuple[Verdict, ...] = ()
    consultants: tuple[Consultant, ...] = ()
    arbiter: Verdict | None = None
    validates: bool = False
    reviewers: tuple[Verdict, ...] = ()
    second_chance: bool = False  # a consultant or a reviewer is called again after a passing fault
    on_unknown: bool = True  # the job goes on after an attempt whose worker died
    generates: bool = True

    def shortened(self) -> "tuple[Outline, str] | None":
        """Without its last retry or fallback, and a name for what went."""
        if len(self.tries) > (0 if self.secondaries else 1):
            last = self.tries[-1]
            what = "retry of" if last.kind == "retry" else "fallback to"
            return replace(self, tries=self.tries[:-1]), f"{what} {last.verdict.name}"
        if self.second_chance and (self.reviewers or self.consultants):
            return replace(self, second_chance=False), "retries of reviewers and consultants"
        return None


class Draft:
    """A plan with no prices yet. Built from its leaves up, and kept with each node before those that it leads to."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.nodes: dict[str, Node] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._tariffs: dict[str, Tariff] = {}
        self._success: dict[str, float] = {}  # the chance of an answer, from each node on
        self._shared: dict[tuple[str, str | None], Tariff] = {}

        self.root = self._tries() or ""
        if outline.secondaries:
            self.root = self._way(self.root or None)
        elif outline.consultants:
            self.root = self._consultation()
        self.nodes = dict(reversed(self.nodes.items()))
        self._chances = reach(self.nodes)
        self.models = tuple(dict.fromkeys(node.model for node in self.nodes.values() if node.model))
        self.local = any(node.model and not node.cloud for node in self.nodes.values())
        self.cloud = any(node.cloud for node in self.nodes.values())
        self.starts_in_cloud = self._verdicts[next(id for id in self.nodes if id in self._verdicts)].model.cloud

    def priced(self, traits: Traits) -> Plan:
        quotes = {tariff: tariff.quote(traits) for tariff in set(self._tariffs.values())}
        nodes = self.nodes.copy()
        for id, tariff in self._tariffs.items():
            cap, expected, ceiling = quotes[tariff]
            nodes[id] = replace(nodes[id], max_output=cap, expected=expected, ceiling=ceiling)
        return Plan(self.root, nodes, dearest_cost(nodes))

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
            failure=round(1 - self._success[self.root], 9),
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
        return round(longest_path(nodes, lambda node: waits.get(node.id) or 0.0, join=max), 9)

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

    def _tries(self) -> str | None:
        tries = self.outline.tries
        first = None
        for index in reversed(range(len(tries))):
            verdict = tries[index].verdict
            others = {
                f"try{place}": later.verdict
                for place, later in enumerate(tries[index + 1 :], index + 2)
                if later.verdict.name != verdict.name
            }
            elsewhere = next(iter(others), None)
            roomier = next((id for id, other in others.items() if _may_hold_more(other, verdict)), None)
            faults: _Targets = {
                **self._again(first),
                "unavailable": elsewhere,
                "timeout": elsewhere,
                "overflow": roomier,
            }
            first = self._answer(f"try{index + 1}", tries[index].kind, verdict, faults, invalid=first)
        return first

    def _way(self, primary: str | None) -> str:
        """Whatever goes wrong with a secondary, the caller gets the primary."""
        secondaries, way = self.outline.secondaries, self.outline.way
        first = secondaries[0]
        if len(secondaries) == 1:
            faults = dict.fromkeys(odds.FAULTS, primary) | self._again(primary)
            threshold = way.confidence if way else None
            return self._answer("secondary", "first_try", first, faults, invalid=primary, threshold=threshold)
        checks = self._checks("agree", first, primary, validates=self.outline.validates)
        branches = [
            self._add(Node(f"secondary{place}", "first_try"), odds.of_call(verdict.health), {}, verdict)
            for place, verdict in reversed(list(enumerate(secondaries, 1)))
        ]
        agree = odds.of_check(first.health, "uncertain")["ok"] * self._success[branches[0]] * self._success[branches[1]]
        fork = Node("agree", "fork", "agree", branches=tuple(reversed(branches)))
        chances: odds.Odds = {"ok": int(agree), "uncertain": CERTAIN - int(agree)}
        return self._add(fork, chances, {"ok": checks, "uncertain": primary, "invalid": primary})

    def _consultation(self) -> str:
        consultants, arbiter = self.outline.consultants, self.outline.arbiter
        if arbiter:
            # Without the arbiter's word, the caller gets the alternatives.
            unresolved = self._add(Node("unresolved", "validation", "arbitrate"), {"ok": CERTAIN}, {})
            tariff = self._checking("arbitrate", arbiter, *(consultant.verdict for consultant in consultants))
            faults = dict.fromkeys((*odds.FAULTS, "invalid"), unresolved)
            self._add(Node("arbiter", "validation", "arbitrate"), odds.of_call(arbiter.health), faults, arbiter, tariff)
        branches: list[str] = []
        nobody = float(CERTAIN)
        for place, consultant in reversed(list(enumerate(consultants, 1))):
            first = None
            for attempt in (2, 1) if self.outline.second_chance else (1,):
                id, verdict = f"consult{place}.try{attempt}", consultant.verdict
                node = Node(id, "retry" if attempt > 1 else "first_try", release=consultant.release)
                targets: _Targets = {**self._again(first), "ok": self._checks(id, verdict, first, validates=False)}
                first = self._add(node, odds.of_call(verdict.health), targets, verdict)
            branches.insert(0, id)
            nobody *= 1 - self._success[id]
        disputed = (CERTAIN - int(nobody)) // 2 if arbiter else 0  # no record is kept of how often they differ
        chances: odds.Odds = {"invalid": int(nobody), "uncertain": disputed, "ok": CERTAIN - int(nobody) - disputed}
        fork = Node("consult", "fork", "aggregate", branches=tuple(branches))
        return self._add(fork, chances, {"uncertain": "arbiter" if arbiter else None})

    def _answer(
        self,
        id: str,
        kind: NodeKind,
        verdict: Verdict,
        faults: _Targets,
        *,
        invalid: str | None,
        threshold: float | None = None,
    ) -> str:
        passed = self._checks(id, verdict, invalid, validates=self.outline.validates)
        if threshold is not None:
            node = Node(f"{id}.confidence", "validation", "confidence", threshold=threshold)
            passed = self._add(node, odds.of_check(verdict.health, "uncertain"), {"ok": passed, "uncertain": invalid})
        return self._add(
            Node(id, kind, threshold=threshold), odds.of_call(verdict.health), {**faults, "ok": passed}, verdict
        )

    def _checks(self, id: str, author: Verdict, invalid: str | None, *, validates: bool) -> str | None:
        """The first of the nodes that an answer must pass. A reviewer that cannot be heard fails the job."""
        passed = None
        for place, reviewer in reversed(list(enumerate(self.outline.reviewers, 1))):
            tariff = self._checking("review", reviewer, author)
            chances = odds.of_review(reviewer.health, author.health)
            first = None
            for suffix in (".retry", "") if self.outline.second_chance else ("",):
                node = Node(f"{id}.review{place}{suffix}", "validation", "review")
                targets: _Targets = {**self._again(first), "ok": passed, "invalid": invalid}
                first = self._add(node, chances, targets, reviewer, tariff)
            passed = first
        if validates:
            node = Node(f"{id}.validate", "validation", "validate")
            passed = self._add(node, odds.of_check(author.health, "invalid"), {"ok": passed, "invalid": invalid})
        return passed

    def _again(self, target: str | None) -> dict[Trigger, str | None]:
        """The faults that the same model may not repeat."""
        return {"transient": target, "rate_limited": target, "unknown": target if self.outline.on_unknown else None}

    def _answering(self, verdict: Verdict, release: str | None = None) -> Tariff:
        added = self.outline.added("answer", verdict.name, release)
        tariff = Tariff(verdict.model, self.outline.generates, verdict.health.output_tokens, added, bool(release))
        return self._shared.setdefault((verdict.name, release), tariff)

    def _checking(self, step: Step, checker: Verdict, *authors: Verdict) -> Tariff:
        added, quotes = self.outline.added(step, checker.name, None), tuple(map(self._answering, authors))
        return Tariff(checker.model, True, checker.health.output_tokens, added, quotes=quotes)

    def _add(
        self,
        node: Node,
        chances: odds.Odds,
        targets: _Targets,
        verdict: Verdict | None = None,
        tariff: Tariff | None = None,
    ) -> str:
        triggers: dict[str, list[Trigger]] = {}
        for trigger, target in sorted(targets.items(), key=lambda item: item[0] != "ok"):
            if target:
                triggers.setdefault(target, []).append(trigger)
        edges = tuple(
            Edge(tuple(on), to, sum(chances.get(trigger, 0) for trigger in on)) for to, on in triggers.items()
        )
        node = replace(node, edges=edges)
        if verdict:
            node = replace(node, model=verdict.name, cloud=verdict.model.cloud, hosts=verdict.hosts)
            self._verdicts[node.id] = verdict
            self._tariffs[node.id] = tariff or self._answering(verdict, node.release)
        self.nodes[node.id] = node
        ends_well = 0 if targets.get("ok") else chances["ok"]
        self._success[node.id] = (ends_well + sum(e.chance * self._success[e.target] for e in edges)) / CERTAIN
        return node.id


def _may_hold_more(other: Verdict, overflowed: Verdict) -> bool:
    return other.context is None or overflowed.context is None or other.context > overflowed.context
