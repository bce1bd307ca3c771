"""What the registry records about a model. Whatever is left out is taken from its runtime, where that can tell."""

from pydantic import PositiveInt

from modelfleet.config.base import Modality, Name, Role, Section


class ModelRecord(Section):
    context: PositiveInt | None = None  # tokens
    roles: tuple[Role, ...] = ()  # those that a person has activated it for
    quality: dict[Role, float] = {}  # approved benchmark results, from 0 to 1
    modalities: tuple[Modality, ...] | None = None
    languages: tuple[str, ...] | None = None
    tools: bool | None = None
    hosts: tuple[Name, ...] = ()  # the hosts that may run a local model; empty means any


class FleetHosts(Section):
    """Fleet-wide settings for hosts."""
