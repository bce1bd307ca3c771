"""What the registry records about a model, and when a host may serve it."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt

from modelfleet.config.base import Modality, Name, Role, Section
from modelfleet.config.parsing import nearest
from modelfleet.domain.evidence import Accelerator

Share = Annotated[float, Field(ge=0, le=1)]
Channel = Literal["prompts", "sources", "answers", "tool_traffic", "telemetry", "logs", "crash_reports", "retrieval"]


def bare_digest(digest: object) -> str:
    return str(digest).strip().lower().removeprefix("sha256:")


class ModelRecord(Section):
    """Whatever is left out is taken from the runtime, where that can tell."""

    family: str | None = None
    version: str | None = None
    format: str | None = None
    quantisation: str | None = None
    quantisation_sensitivity: Literal["low", "medium", "high"] | None = None
    licence: str | None = None
    source: str | None = None
    digest: Annotated[str, BeforeValidator(bare_digest), Field(pattern=r"^[0-9a-f]{12,64}$")] | None = None
    weights: str | None = None  # the path of their file or folder, on each host
    accelerator: Accelerator | None = None  # the kind that it needs
    gpus: tuple[NonNegativeInt, ...] = ()  # those that its runtime uses; empty means all
    memory: ByteSize | None = None  # once loaded
    context: PositiveInt | None = None  # tokens
    modalities: tuple[Modality, ...] | None = None
    languages: tuple[str, ...] | None = None
    tools: bool | None = None
    formats: tuple[Literal["json_object", "json_schema"], ...] | None = None  # of output, that it can be held to
    limits: tuple[str, ...] = ()  # known weaknesses, for people to read
    roles: tuple[Role, ...] = ()  # those that a person has activated it for
    quality: dict[Role, Share] = Field(default_factory=dict)  # approved benchmark results
    hosts: tuple[Name, ...] = ()  # the hosts that may run a local model; empty means any
    leaves_device: tuple[Channel, ...] = ()  # what its runtime is known to send off the machine


_PROBES = ("system", "nvidia", "amd")


def _probe(name: str) -> str:
    if name not in _PROBES and not re.fullmatch(r"[\w.]+:\w+", name):
        raise ValueError(f"{name[:100]!r} is neither a built-in probe nor `module:Class`{nearest(name, _PROBES)}")
    return name


class HostPolicy(Section):
    """A host pauses at these levels, and resumes five points clear of them."""

    memory: float = Field(0.97, gt=0.05, le=1)  # the share of RAM in use
    heat: float = Field(0.97, gt=0.05, le=1)  # the hottest sensor's share of its own limit
    battery: float = Field(0.1, ge=0, lt=0.95)  # the charge left, while unplugged
    swap_after: PositiveFloat = 20  # seconds that a model waits for a busy one, where both do not fit
    probes: tuple[Annotated[str, AfterValidator(_probe)], ...] = _PROBES


class QualificationPolicy(Section):
    pass_mark: float = Field(0.6, gt=0, lt=1)  # which the whole confidence interval must clear
    confidence: float = Field(0.95, ge=0.5, lt=1)
    valid_days: PositiveFloat = 90


class FleetHosts(Section):
    hosts: HostPolicy = HostPolicy()
    qualification: QualificationPolicy = QualificationPolicy()
