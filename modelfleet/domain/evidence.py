"""What the fleet currently knows about each model. None means unknown, never zero."""

from typing import Literal, TypeAlias

from msgspec import Struct

from modelfleet.domain.jobs import Kind
from modelfleet.domain.plans import Trigger

Accelerator: TypeAlias = Literal["cuda", "rocm", "metal", "vulkan", "directml", "cpu"]

# Starts every prompt of the automatic qualification, so that a runtime's log tells them from real traffic.
PROBE_MARK = "[modelfleet probe "
# A host is about to say whether it can serve, so even a caller who is on the line should wait.
PENDING = "qualification_pending"
# A model that is held back for one of these still runs qualification jobs, by which a person decides on it.
ON_TRIAL = frozenset({"weights_changed", "degraded"})


class Declined(Exception):
    """A host took an attempt that it can no longer run. Nothing was sent, so it can be planned again as it was."""


class RuntimeFacts(Struct, frozen=True, omit_defaults=True):
    """What a runtime says about itself and one model."""

    fault: str | None = None  # `runtime_unreachable`, `runtime_loading` or `model_missing`; None when healthy
    runtime: str | None = None  # the server's revision
    digest: str | None = None  # changes with the weights
    template: str | None = None  # a digest of the chat template
    quantisation: str | None = None
    family: str | None = None
    version: str | None = None
    format: str | None = None
    licence: str | None = None
    source: str | None = None
    weights: str | None = None  # the path of the weights' file, on the runtime's machine
    context: int | None = None  # the most tokens that one request may hold, as we call it
    kinds: tuple[Kind, ...] | None = None
    modalities: tuple[str, ...] | None = None
    languages: tuple[str, ...] | None = None
    tools: bool | None = None
    forwards: bool = False  # it passes this model's requests on to another machine
    offline: bool | None = None  # its own cloud features are switched off
    loaded: bool | None = None  # None where the runtime does not load on demand
    size: int | None = None  # bytes: in memory once loaded, and on disk before
    vram: int | None = None  # the bytes of `size` that are on a GPU, once loaded
    resident: int | None = None  # bytes of all the models that it has loaded
    running: int | None = None  # requests, by its own count
    waiting: int | None = None


class Offer(Struct, frozen=True, omit_defaults=True):
    """One worker's word that it can run a model, or the reason why it cannot."""

    host: str
    slots: int
    expires: float  # when the first piece of evidence behind it does
    exclusion: str | None = None  # a stable code
    attested: bool = False  # may serve the `device` boundary
    revision: str | None = None  # changes with the weights, the quantisation or the template
    context: int | None = None  # the most tokens that the host has measured stable
    reach: int | None = None  # the most that it may yet measure, which it does before it runs a longer prompt
    modalities: tuple[str, ...] | None = None
    languages: tuple[str, ...] | None = None
    tools: bool | None = None
    quality: dict[str, float] = {}  # by role, for those that it is qualified in
    unqualified: dict[str, str] = {}  # by role: the code of a qualification that was run and does not hold
    energy: float | None = None  # mWh per attempt
    pressure: float | None = None  # from 0 to 1


class Health(Struct, frozen=True, omit_defaults=True):
    """How a model's recent attempts went, across the fleet."""

    triggers: dict[Trigger, int] = {}  # recent outcomes, counted
    seconds: float | None = None  # mean run time of a success
    output_tokens: int | None = None  # mean
    queue_wait: float | None = None  # seconds, of an attempt that is published
    exclusion: str | None = None  # `breaker_open`, `rate_limited` or `provider_refused`, while it lasts
    ahead: dict[str, int] = {}  # by flow: the jobs in its lane that a new one would wait behind


def flow_of(priority: str, key: str, route: str) -> str:
    """Jobs of one flow wait in order, and flows take turns."""
    return f"{priority}|{key}|{route}"


class Candidate(Struct, frozen=True):
    """A model, local or cloud, with its evidence."""

    model: str
    offers: tuple[Offer, ...] = ()
    health: Health = Health()


class Catalogue(Struct, frozen=True):
    """Every model of the settings, by name."""

    candidates: dict[str, Candidate]
