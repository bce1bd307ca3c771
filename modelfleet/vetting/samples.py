"""What vetting is told of a job, and what it finds out about it. None of it is content."""

from typing import Self

from msgspec import Struct

from modelfleet.domain.money import Money
from modelfleet.domain.plans import Way
from modelfleet.domain.routing_plan import Choice


class Spend(Struct, frozen=True, array_like=True):
    cost: Money = 0
    seconds: float = 0.0  # of models' run time

    def __add__(self, other: Self) -> "Spend":
        return Spend(self.cost + other.cost, self.seconds + other.seconds)

    def __sub__(self, other: Self) -> "Spend":
        return Spend(self.cost - other.cost, self.seconds - other.seconds)

    def times(self, factor: float) -> "Spend":
        return Spend(round(self.cost * factor), self.seconds * factor)


class Sample(Struct, frozen=True, array_like=True):
    """A live job that the primary, or a vetted way, has answered."""

    job: str
    choice: Choice  # its way is the one that really ran
    spend: Spend
    offloaded: bool = False  # a secondary's answer was served


class Order(Struct, frozen=True, array_like=True):
    """A sample to compare: the primary's answer, with that of each of these models."""

    sample: Sample
    class_id: str
    models: tuple[str, ...]
    expected: Spend


class Trial(Struct, frozen=True, array_like=True):
    """How one way would have served one prompt."""

    diverged: bool
    spend: Spend


class Comparison(Struct, frozen=True):
    prompt: int  # a digest
    primary: Spend
    secondaries: dict[str, Spend]
    trials: dict[str, Trial]  # by the way's name


def name_of(way: Way) -> str:
    return "+".join(way.models) + (f"@{way.confidence}" if way.confidence else "")


def way_named(name: str) -> Way:
    models, _, confidence = name.partition("@")
    return Way(tuple(models.split("+")), float(confidence) if confidence else None)


def models_in(name: str) -> list[str]:
    return name.partition("@")[0].split("+")
