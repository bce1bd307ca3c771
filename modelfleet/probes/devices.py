"""The one interface of hardware probes, and their normalised readings."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from modelfleet.domain.evidence import Accelerator

SYSTEM = "system"


class Device(Struct, frozen=True, omit_defaults=True):
    """The machine itself, named `system`, or one GPU. A measure that is None has its reason in `unknown`."""

    name: str
    kind: Accelerator = "cpu"
    label: str = ""
    load: float | None = None  # from 0 to 1
    memory: int | None = None  # bytes
    memory_free: int | None = None
    unified: bool = False  # a GPU whose memory is the machine's RAM
    temperature: float | None = None  # °C
    temperature_limit: float | None = None
    throttled: bool | None = None  # slowed by heat or a power fault
    energy: float | None = None  # mWh since the probe started
    battery: float | None = None  # the charge left, from 0 to 1
    unplugged: bool = False
    unknown: dict[str, str] = {}


class Unreadable(Exception):
    """Its text is the reason."""


class Probe(Protocol):
    def read(self) -> list[Device]:
        """Called from a thread, about once a second. Raises Unreadable where there is nothing to read."""

    def energy(self, device: str) -> float:
        """`Device.energy` as of now, for a device that has it. Called round each attempt, so it must be quick."""


def measured(readers: Mapping[str, Callable[[], Mapping[str, Any]]]) -> dict[str, Any]:
    """Fields of a Device, from readers that fail one by one."""
    fields: dict[str, Any] = {"unknown": {}}
    for measure, reader in readers.items():
        try:
            fields |= reader()
        except Unreadable as error:
            fields["unknown"][measure] = str(error)
    return fields
