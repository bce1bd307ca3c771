"""Exact costs: of one node for one request, and of a whole plan."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import TypeVar

from msgspec import Struct

from modelfleet.config.models import ModelSettings
from modelfleet.domain.money import Money, Usage
from modelfleet.domain.plans import Node, Plan
from modelfleet.routing.traits import BYTES_PER_TOKEN, Traits

CERTAIN = 10**6  # chances are in parts per million
_MOST_NODES = 128  # more than the limits on a route's retries, fallbacks and consultants can make
WHOLE = CERTAIN**_MOST_NODES  # so the chance of any path is a whole number of parts of this
ASSUMED_CONTEXT = 2**21  # tokens, where a model declares none: the most that any cloud API takes
_ASSUMED_OUTPUT = 256  # tokens expected of a model that has not answered yet
_EXPECTED_MEDIA = 1024  # tokens
_REWRITE_FRAMING = 256  # tokens round the messages that the fleet adds
_QUOTED_BYTES = 8  # allowed for each token of an answer that is shown to another model

T = TypeVar("T", int, float)


class Tariff(Struct, frozen=True, eq=False):
    """How the cost of a node follows from the request."""

    model: ModelSettings
    generates: bool  # an embedding or a ranking has no output
    output: int | None  # the mean of its recent answers, in tokens
    added: int = 0  # bytes of the fleet's own instructions
    redacted: bool = False  # placeholders can be longer than what they hide
    quotes: tuple["Tariff", ...] = ()  # whose answers it is shown

    def quote(self, traits: Traits) -> tuple[int, Money, Money]:
        """The cap to send, the expected cost and the ceiling."""
        cap, likely_output, most_output = self._output(traits)
        likely, most = traits.size // BYTES_PER_TOKEN, traits.size
        if self.added:
            most += (most if self.redacted else 0) + self.added + _REWRITE_FRAMING
            likely += self.added // BYTES_PER_TOKEN
        for answer in self.quotes:
            _, likely_quoted, most_quoted = answer._output(traits)
            likely += likely_quoted
            most += _QUOTED_BYTES * most_quoted
        if traits.media:
            context = _whole_context(self.model)
            likely += min(_EXPECTED_MEDIA, context)
            most += context
        price = self.model.price
        return cap, price.cost(Usage(likely, likely_output)), price.ceiling(most, most_output)

    def _output(self, traits: Traits) -> tuple[int, int, int]:
        if not self.generates:
            return 0, 0, 0
        # The caller's cap and `n` are for the answer, not for a verdict on it.
        cap, choices = (None, 1) if self.quotes else (traits.cap, traits.choices)
        cap = cap or self.model.max_output
        return cap, min(cap, self.output or _ASSUMED_OUTPUT) * choices, cap * choices


def covers(node: Node, model: ModelSettings, traits: Traits) -> bool:
    """Whether a node's ceiling still holds. Its request may have been written, or its price changed, since."""
    most = traits.size + (_whole_context(model) if traits.media else 0)
    choices = traits.choices if node.step == "answer" else 1
    return model.price.ceiling(most, node.max_output * choices) <= node.ceiling


def _whole_context(model: ModelSettings) -> int:
    return model.context or ASSUMED_CONTEXT


def longest_path(nodes: Mapping[str, Node], length: Callable[[Node], T], join: Callable[[list[T]], T] = sum) -> T:
    """`nodes` has each node before those that it leads to. `join` combines the branches of a fork."""
    onward: dict[str, T] = {}
    for node in reversed(list(nodes.values())):
        total = length(node)
        if node.branches:
            total += join([onward[branch] for branch in node.branches])
        if node.edges:
            total += max([onward[edge.target] for edge in node.edges])
        onward[node.id] = total
    return total


def reach(nodes: Mapping[str, Node]) -> dict[str, int]:
    """The chance that each node runs, in parts of WHOLE. `nodes` is ordered as for `longest_path`."""
    assert len(nodes) <= _MOST_NODES
    chances = dict.fromkeys(nodes, 0) | {next(iter(nodes)): WHOLE}
    for node in nodes.values():
        for branch in node.branches:
            chances[branch] += chances[node.id]
        for edge in node.edges:
            chances[edge.target] += chances[node.id] * edge.chance // CERTAIN
    return chances


def dearest_cost(nodes: Mapping[str, Node]) -> Money:
    return longest_path(nodes, lambda node: node.ceiling)


def expected_cost(plan: Plan) -> Fraction:
    """In picodollars."""
    chances = reach(plan.nodes)
    return Fraction(sum(chances[node.id] * node.expected for node in plan.nodes.values()), WHOLE)
