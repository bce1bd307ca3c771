"""What a model has been shown to do, and the conditions under which that holds. Pure."""

import hashlib
import math
from statistics import NormalDist
from typing import Literal, TypeAlias

from msgspec import Struct, json

from modelfleet.config.records import QualificationPolicy

GENERAL = "general"  # the category of the automatic qualification; the others are roles
Verdict: TypeAlias = Literal["qualified", "rejected", "inconclusive"]


class Binding(Struct, frozen=True):
    """A qualification is stale once any of these differs."""

    digest: str | None
    quantisation: str | None
    template: str | None
    runtime: str | None
    context: int | None
    concurrency: int
    host: str
    adapter: str
    policy: str
    suite: str = ""
    validator: str = ""

    def changes(self, current: "Binding") -> list[str]:
        return [field for field in self.__struct_fields__ if getattr(self, field) != getattr(current, field)]


class Score(Struct, frozen=True):
    """How a model did on a labelled set. Times are medians."""

    right: int
    graded: int
    failed: int  # examples that brought no answer for a reason outside the model
    low: float
    high: float
    first_token: float | None = None  # seconds
    throughput: float | None = None  # output tokens a second, over all slots
    memory: int | None = None  # bytes
    energy: float | None = None  # mWh per example
    cost: str = "0.00"  # USD

    @property
    def quality(self) -> float | None:
        return self.right / self.graded if self.graded else None


class Span(Struct, frozen=True, omit_defaults=True):
    """How long a prompt a runtime has been seen to take, in tokens."""

    stable: int = 0
    tried: int = 0  # prompts up to this size need no further probe
    fails_at: int | None = None
    refuses: bool = False  # beyond its limit it says so, rather than truncate or crash
    overhead: int | None = None  # of its template; None where its token counts say nothing

    @property
    def ceiling(self) -> int | None:
        return self.fails_at if self.refuses or self.fails_at is None else self.stable


class Qualification(Struct, frozen=True, omit_defaults=True):
    model: str
    category: str
    binding: Binding
    verdict: Verdict
    expires: float
    detail: str = ""
    score: Score | None = None
    span: Span | None = None
    kind: Literal["chat", "embedding", "rerank"] = "chat"

    def exclusion(self, current: Binding, now: float) -> str | None:
        if self.binding != current or self.expires <= now:
            return "qualification_stale"
        return None if self.verdict == "qualified" else f"qualification_{self.verdict}"


read_qualification = json.Decoder(Qualification).decode


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.encode(parts, order="sorted")).hexdigest()[:16]


def expiry(policy: QualificationPolicy, now: float) -> float:
    return now + policy.valid_days * 86400


def interval(hits: int, trials: int, confidence: float) -> tuple[float, float]:
    """Wilson's two-sided interval for a share."""
    if not trials:
        return 0.0, 1.0
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = hits + z * z / 2
    spread = z * math.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return max(0.0, (centre - spread) / (trials + z * z)), min(1.0, (centre + spread) / (trials + z * z))


def verdict_on(score: Score, policy: QualificationPolicy) -> Verdict:
    """An example that brought no answer counts against whichever verdict is being considered."""
    total = score.graded + score.failed
    if interval(score.right, total, policy.confidence)[0] >= policy.pass_mark:
        return "qualified"
    if interval(score.right + score.failed, total, policy.confidence)[1] < policy.pass_mark:
        return "rejected"
    return "inconclusive"
