"""Simulated hardware, which a fleet takes up with `[hosts] probes = [PROBE]`."""

import json
import os
import time
from pathlib import Path

from modelfleet.probes.devices import Device

PROBE = "tests.support.hardware:Hardware"
GIB = 2**30
_SYSTEM = {"memory": 16 * GIB, "memory_free": 12 * GIB, "temperature": 40, "temperature_limit": 100}


def set_hardware(fleet, host, *, watts=10, gpus=(), **system):
    """`system` and each of `gpus` hold fields of a Device. With `watts=None` there is no energy counter."""
    draft = fleet.folder / "hardware.new"
    draft.write_text(json.dumps({"watts": watts, "gpus": gpus, "system": system}))
    draft.replace(fleet.folder / f"hardware-{host}.json")


class Hardware:
    def __init__(self):
        self._file = Path(f"hardware-{os.environ.get('MODELFLEET_HOST')}.json")
        self._state = {"watts": 10, "gpus": [], "system": {}}
        self._counters = {}

    def read(self):
        if self._file.exists():
            self._state = json.loads(self._file.read_text())
        devices = {"system": _SYSTEM | self._state["system"]}
        devices |= {f"cuda:{n}": _SYSTEM | {"kind": "cuda"} | gpu for n, gpu in enumerate(self._state["gpus"])}
        return [Device(name, energy=self._state["watts"] and self.energy(name), **it) for name, it in devices.items()]

    def energy(self, device):
        now = time.monotonic()
        then, used = self._counters.get(device, (now, 0.0))
        self._counters[device] = now, used + (self._state["watts"] or 0) * (now - then) / 3.6
        return self._counters[device][1]
