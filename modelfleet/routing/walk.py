"""Where a job stands in its plan, from the outcomes of the nodes that have run."""

from collections.abc import Mapping

from msgspec import Struct

from modelfleet.domain.plans import Node, Outcome, Plan


class Due(Struct, frozen=True):
    """A node that has no outcome yet, and waits for no other."""

    node: Node
    inputs: tuple[str, ...] = ()  # the nodes whose artifacts it needs
    live: bool = False  # no check follows, so its text may reach the caller as it arrives


class Progress(Struct, frozen=True):
    due: tuple[Due, ...]
    last: Node  # with nothing due, the node that ended the path
    answer: str | None = None  # the node whose artifact is served; None on failure
    fallback: bool = False  # the path went through a fallback


def progress(plan: Plan, outcomes: Mapping[str, Outcome]) -> Progress:
    return _walk(plan, plan.root, outcomes, alone=True)


def _walk(plan: Plan, start: str, outcomes: Mapping[str, Outcome], *, alone: bool) -> Progress:
    node = plan.nodes[start]
    passed: tuple[str, ...] = ()  # the node that holds the answer under check
    fallback = False
    while True:
        fallback = fallback or node.kind == "fallback"
        outcome = outcomes.get(node.id)
        if outcome is None:
            return Progress(_due(plan, node, passed, outcomes, alone), node, None, fallback)
        if outcome.trigger == "ok" or node.branches:
            passed = (node.id,)
        for edge in node.edges:
            if outcome.trigger in edge.triggers:
                node = plan.nodes[edge.target]
                break
        else:
            return Progress((), node, node.id if outcome.trigger == "ok" else None, fallback)


def _due(
    plan: Plan, node: Node, passed: tuple[str, ...], outcomes: Mapping[str, Outcome], alone: bool
) -> tuple[Due, ...]:
    if node.branches:
        branches = [_walk(plan, branch, outcomes, alone=False) for branch in node.branches]
        running = tuple(due for branch in branches for due in branch.due)
        return running or (Due(node, tuple(branch.last.id for branch in branches)),)
    if node.step != "answer":
        return (Due(node, passed),)
    return (Due(node, live=alone and not node.check),)
