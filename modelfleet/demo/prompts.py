"""Two kinds of prompt, each with a known right answer. Models this small need their examples as chat turns."""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from modelfleet.domain.jobs import Json

_COMPLAINTS = (
    "Where is my order {}? It has been a week.",
    "Hi, order {} arrived broken.",
    "Please cancel order {}, I changed my mind.",
    "I was charged twice for order {}.",
    "Can I change the address on order {}?",
    "My parcel, order {}, never came.",
    "Order {} is missing the charger.",
    "I would like an invoice for order {}, please.",
)


@dataclass(frozen=True)
class Prompt:
    kind: str
    messages: list[Json]
    expected: str


def _complaint(chance: random.Random) -> tuple[str, str]:
    number = chance.randint(1000, 9999)
    return chance.choice(_COMPLAINTS).format(number), str(number)


def _sum(chance: random.Random) -> tuple[str, str]:
    left, right = chance.randint(11, 49), chance.randint(11, 49)
    return f"{left} + {right} =", str(left + right)


_KINDS = {
    "order-numbers": ("Reply with the order number only.", _complaint),
    "sums": ("Reply with the sum only.", _sum),
}
KINDS = tuple(_KINDS)


def prompts(chance: random.Random) -> Iterator[Prompt]:
    """Each kind in turn, without end."""
    return itertools.chain.from_iterable(
        zip(*(_of_kind(kind, *how, chance) for kind, how in _KINDS.items()), strict=True)
    )


def _of_kind(
    kind: str, instruction: str, draw: Callable[[random.Random], tuple[str, str]], chance: random.Random
) -> Iterator[Prompt]:
    turns, examples = [{"role": "system", "content": instruction}], random.Random(1)
    for question, answer in (draw(examples) for _ in range(3)):
        turns += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    while True:
        question, answer = draw(chance)
        yield Prompt(kind, [*turns, {"role": "user", "content": question}], answer)
