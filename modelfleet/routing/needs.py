"""The requirements of a route, its policy, a key and a job, merged so that each can only tighten."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from modelfleet.config.requirements import Requirements, Thresholds
from modelfleet.domain.money import Money


class Needs(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """As `Requirements`, but a job may have several roles and formats to meet."""

    role: tuple[str, ...] = ()
    min_quality: float | None = None
    min_context: int | None = None
    modalities: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    tools: bool = False
    output_format: tuple[str, ...] = ()
    training: bool = True
    max_retention_days: int | None = None
    max_cost: Money | None = None
    max_expected_cost: Money | None = None
    max_latency: float | None = None
    max_energy: float | None = None
    max_pressure: float | None = None
    max_failure: float | None = None
    max_fallback_exposure: float | None = None

    def tightened(self, source: Thresholds) -> "Needs":
        changes = {}
        for name in source.model_fields_set & _TIGHTEST.keys():
            held, asked = getattr(self, name), getattr(source, name)
            if asked is not None:
                changes[name] = asked if held is None else _TIGHTEST[name](held, asked)
        return replace(self, **changes) if changes else self

    def of_any_model(self) -> "Needs":
        """Those that also bind a model which only checks or judges an answer."""
        return replace(self, role=(), min_quality=None, tools=False, output_format=())


def _union(held: tuple[str, ...], asked: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({*held, *((asked,) if isinstance(asked, str) else asked)}))


_TIGHTEST: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(Requirements.model_fields, min),
    **dict.fromkeys(("min_quality", "min_context", "tools"), max),
    **dict.fromkeys(("role", "modalities", "languages", "output_format"), _union),
}
