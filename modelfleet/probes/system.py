"""CPU, memory, temperature and battery through psutil, and the CPU's energy through RAPL."""

import functools
import platform
import re
from pathlib import Path
from typing import Any

import psutil

from modelfleet.probes.devices import SYSTEM, Device, Unreadable, measured
from modelfleet.probes.energy import MICROJOULES, Counter
from modelfleet.probes.sysfs import number

# GPUs have their own probes, so that a hot one pauses only the models that run on it.
_GPU_SENSORS = frozenset({"amdgpu", "nouveau", "radeon"})
_USUAL_LIMIT = 100.0


class SystemProbe:
    def __init__(self, powercap: Path = Path("/sys/class/powercap")) -> None:
        self._powercap = powercap
        self._times: tuple[float, float] | None = None

    def read(self) -> list[Device]:
        fields = measured(
            {
                "load": self._load,
                "memory": _memory,
                "temperature": _temperature,
                "battery": _battery,
                "energy": lambda: {"energy": self.energy(SYSTEM)},
            }
        )
        return [Device(SYSTEM, label=f"{platform.system()} {platform.machine()}", **fields)]

    def energy(self, device: str) -> float:
        if not self._packages:
            raise Unreadable("no RAPL counters")
        return sum(package() for package in self._packages)

    @functools.cached_property
    def _packages(self) -> list[Counter]:
        # Zones nest, and `psys` holds the packages again, so only packages are added up.
        return [
            Counter(functools.partial(number, zone / "energy_uj"), MICROJOULES, number(zone / "max_energy_range_uj"))
            for zone in sorted(self._powercap.glob("intel-rapl:*"))
            if re.fullmatch(r"intel-rapl:\d+", zone.name) and (zone / "name").read_text().startswith("package")
        ]

    def _load(self) -> dict[str, Any]:
        # Not cpu_percent(), which remembers its last call per thread and first answers a meaningless zero.
        times = psutil.cpu_times()
        before, self._times = self._times, (sum(times), times.idle + getattr(times, "iowait", 0))
        if before is None or self._times[0] <= before[0]:
            raise Unreadable("needs two readings")
        return {"load": min(1, max(0, 1 - (self._times[1] - before[1]) / (self._times[0] - before[0])))}


def _memory() -> dict[str, Any]:
    memory = psutil.virtual_memory()
    return {"memory": memory.total, "memory_free": memory.available}


def _temperature() -> dict[str, Any]:
    if not hasattr(psutil, "sensors_temperatures"):
        raise Unreadable(f"psutil reads no temperatures on {platform.system()}")
    sensors = [
        (sensor.current, sensor.critical or max(sensor.high or 0, _USUAL_LIMIT))
        for chip, sensors in psutil.sensors_temperatures().items()
        for sensor in sensors
        # Unconnected inputs on a motherboard's chip read 127 °C and the like.
        if chip not in _GPU_SENSORS and 0 < sensor.current < 115
    ]
    if not sensors:
        raise Unreadable("no temperature sensors")
    temperature, limit = max(sensors, key=lambda sensor: sensor[0] / sensor[1])
    return {"temperature": temperature, "temperature_limit": limit}


def _battery() -> dict[str, Any]:
    try:
        battery = psutil.sensors_battery()
    except (AttributeError, OSError):
        battery = None
    if battery is None:
        raise Unreadable("no battery")
    return {"battery": battery.percent / 100, "unplugged": battery.power_plugged is False}
