"""AMD GPUs through the amdgpu driver's sysfs files."""

import functools
import re
import time
from pathlib import Path
from typing import Any

from modelfleet.probes.devices import Device, Unreadable, measured
from modelfleet.probes.energy import MICROJOULES, Counter
from modelfleet.probes.sysfs import number


class AmdProbe:
    def __init__(self, drm: Path = Path("/sys/class/drm")) -> None:
        self._drm = drm

    def read(self) -> list[Device]:
        if not self._gpus:
            raise Unreadable("no amdgpu device")
        return [gpu.read(name) for name, gpu in self._gpus.items()]

    def energy(self, device: str) -> float:
        return self._gpus[device].energy()

    @functools.cached_property
    def _gpus(self) -> dict[str, "_Gpu"]:
        found = [file.parent for file in self._drm.glob("card*/device/mem_info_vram_total")]
        cards = {int(card[1]): path for path in found if (card := re.fullmatch(r"card(\d+)", path.parent.name))}
        return {f"rocm:{index}": _Gpu(cards[card]) for index, card in enumerate(sorted(cards))}


class _Gpu:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sensors = next(path.glob("hwmon/hwmon*"), path)
        self._microjoules = 0.0
        self._sampled = time.monotonic()
        self.energy = Counter(self._used, MICROJOULES)

    def read(self, name: str) -> Device:
        fields = measured(
            {
                "load": lambda: {"load": number(self._path / "gpu_busy_percent") / 100},
                "memory": self._memory,
                "temperature": lambda: {"temperature": number(self._sensors / "temp1_input") / 1000},
                "temperature_limit": lambda: {"temperature_limit": number(self._sensors / "temp1_crit") / 1000},
                "energy": lambda: {"energy": self.energy()},
            }
        )
        fields["unknown"]["throttled"] = "amdgpu has no sysfs file for it"
        return Device(name, "rocm", "AMD GPU", **fields)

    def _memory(self) -> dict[str, Any]:
        total = number(self._path / "mem_info_vram_total")
        return {"memory": total, "memory_free": total - number(self._path / "mem_info_vram_used")}

    def _used(self) -> float:
        """Microjoules. Most cards have no counter, so their power is summed over time."""
        if (counter := self._sensors / "energy1_input").exists():
            return number(counter)
        average = self._sensors / "power1_average"
        microwatts = number(average if average.exists() else self._sensors / "power1_input")
        before, self._sampled = self._sampled, time.monotonic()
        self._microjoules += microwatts * (self._sampled - before)
        return self._microjoules
