"""All of one machine's probes."""

import functools
import pkgutil
from collections.abc import Sequence

from msgspec import Struct

from modelfleet.probes.devices import SYSTEM, Device, Probe, Unreadable
from modelfleet.probes.energy import Meter

_BUILT_IN = {
    "system": "modelfleet.probes.system:SystemProbe",
    "nvidia": "modelfleet.probes.nvidia:NvidiaProbe",
    "amd": "modelfleet.probes.amd:AmdProbe",
}


class Readings(Struct, frozen=True, omit_defaults=True):
    taken: float = 0.0
    devices: tuple[Device, ...] = ()
    unreadable: dict[str, str] = {}  # by probe: why it gave nothing

    @property
    def system(self) -> Device:
        return next((device for device in self.devices if device.name == SYSTEM), Device(SYSTEM))

    @property
    def gpus(self) -> list[Device]:
        return [device for device in self.devices if device.name != SYSTEM]


class Machine:
    def __init__(self) -> None:
        self._probes: dict[str, Probe] = {}
        self.meters: dict[str, Meter] = {}  # by device, for those that count energy

    def read(self, probes: Sequence[str], taken: float) -> Readings:
        """Blocks. A probe is a built-in's name, or `module:Class`."""
        devices: list[Device] = []
        unreadable = {}
        for name in probes:
            try:
                devices += self._read(name)
            except Unreadable as error:
                unreadable[name] = str(error)
            except Exception as error:  # one broken probe must not blind the others
                unreadable[name] = f"the probe raised {type(error).__name__}"
        return Readings(taken, tuple(devices), unreadable)

    def _read(self, name: str) -> list[Device]:
        if name not in self._probes:
            self._probes[name] = pkgutil.resolve_name(_BUILT_IN.get(name, name))()
        devices = self._probes[name].read()
        for device in devices:
            if device.energy is not None and device.name not in self.meters:
                self.meters[device.name] = Meter(functools.partial(self._probes[name].energy, device.name))
        return devices
