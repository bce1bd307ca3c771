"""Who takes part in a plan, and in what order."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from modelfleet.domain.plans import NodeKind, Step, Way
from modelfleet.routing.admission import Verdict


class Try(Struct, frozen=True):
    verdict: Verdict
    kind: NodeKind


class Consultant(Struct, frozen=True):
    verdict: Verdict
    release: str | None


class Outline(Struct, frozen=True):
    """Secondaries or consultants go first, and then the tries, in order."""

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
