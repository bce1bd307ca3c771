"""From an outline to nodes and their typed edges."""

from collections.abc import Mapping

from msgspec.structs import replace

from modelfleet.domain.plans import Edge, Node, NodeKind, Step, Trigger
from modelfleet.routing import odds
from modelfleet.routing.admission import Verdict
from modelfleet.routing.costs import CERTAIN, Tariff
from modelfleet.routing.outlines import Outline

_Targets = Mapping[Trigger, str | None]


class Tree:
    """Built from its leaves up. Each method adds some nodes, and returns the id of the first."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.nodes: dict[str, Node] = {}  # once built, each stands before those that it leads to
        self.verdicts: dict[str, Verdict] = {}  # these two: for each node that a model runs
        self.tariffs: dict[str, Tariff] = {}
        self.success: dict[str, float] = {}  # the chance of an answer, from each node on
        self._shared: dict[tuple[str, str | None], Tariff] = {}
        tries = self._tries()
        if outline.secondaries:
            self._way(tries)
        elif outline.consultants:
            self._consultation()
        self.nodes = dict(reversed(self.nodes.items()))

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
        checks = self._checks("agree", first, primary)
        branches = [
            self._add(Node(f"secondary{place}", "first_try"), odds.of_call(verdict.health), {}, verdict)
            for place, verdict in reversed(list(enumerate(secondaries, 1)))
        ]
        agree = odds.of_check(first.health, "uncertain")["ok"] * self.success[branches[0]] * self.success[branches[1]]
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
                first = self._add(node, odds.of_call(verdict.health), self._again(first), verdict)
            branches.insert(0, id)
            nobody *= 1 - self.success[id]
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
        passed = self._checks(id, verdict, invalid)
        if threshold is not None:
            node = Node(f"{id}.confidence", "validation", "confidence", threshold=threshold)
            passed = self._add(node, odds.of_check(verdict.health, "uncertain"), {"ok": passed, "uncertain": invalid})
        return self._add(
            Node(id, kind, threshold=threshold), odds.of_call(verdict.health), {**faults, "ok": passed}, verdict
        )

    def _checks(self, id: str, author: Verdict, invalid: str | None) -> str | None:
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
        if self.outline.validates:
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
            self.verdicts[node.id] = verdict
            self.tariffs[node.id] = tariff or self._answering(verdict, node.release)
        self.nodes[node.id] = node
        ends_well = 0 if targets.get("ok") else chances["ok"]
        self.success[node.id] = (ends_well + sum(e.chance * self.success[e.target] for e in edges)) / CERTAIN
        return node.id


def _may_hold_more(other: Verdict, overflowed: Verdict) -> bool:
    return other.context is None or overflowed.context is None or other.context > overflowed.context
