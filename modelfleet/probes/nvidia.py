"""NVIDIA GPUs through NVML."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import psutil
import pynvml

from modelfleet.probes.devices import Device, Unreadable, measured
from modelfleet.probes.energy import MILLIJOULES, Counter

# Hardware slowdown, both thermal slowdowns and the power brake. A power cap or an idle clock is no trouble.
_DISTRESS = 0xE8
# Seconds. The counter moves ten times a second and takes 3 ms to read, so a busy worker does not ask each time.
_ENERGY_STEP = 0.1


def _ask(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        raise Unreadable(f"NVML: {error}") from error


class NvidiaProbe:
    def read(self) -> list[Device]:
        return [gpu.read(name) for name, gpu in self._gpus.items()]

    def energy(self, device: str) -> float:
        return self._gpus[device].energy(max_age=_ENERGY_STEP * len(self._gpus))

    @functools.cached_property
    def _gpus(self) -> dict[str, "_Gpu"]:
        _ask(pynvml.nvmlInit)
        handles = [_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(_ask(pynvml.nvmlDeviceGetCount))]
        return {f"cuda:{index}": _Gpu(handle) for index, handle in enumerate(handles)}


class _Gpu:
    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._label = _ask(pynvml.nvmlDeviceGetName, handle)
        self.energy = Counter(lambda: _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle), MILLIJOULES)

    def read(self, name: str) -> Device:
        ask = self._ask
        readers: dict[str, Callable[[], dict[str, Any]]] = {
            "load": lambda: {"load": ask(pynvml.nvmlDeviceGetUtilizationRates).gpu / 100},
            "memory": self._memory,
            "temperature": lambda: {"temperature": ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)},
            "temperature_limit": lambda: {
                "temperature_limit": ask(
                    pynvml.nvmlDeviceGetTemperatureThreshold, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
                )
            },
            "throttled": lambda: {"throttled": bool(ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) & _DISTRESS)},
            "energy": lambda: {"energy": self.energy()},
        }
        return Device(name, "cuda", self._label, **measured(readers))

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        return _ask(function, self._handle, *arguments)

    def _memory(self) -> dict[str, Any]:
        try:
            parts = [self._ask(pynvml.nvmlDeviceGetMemoryInfo)]
        except Unreadable as error:
            if isinstance(error.__cause__, pynvml.NVMLError_NotSupported):
                ram = psutil.virtual_memory()
                return {"memory": ram.total, "memory_free": ram.available, "unified": True}
            if not (parts := self._partitions()):
                raise
        return {"memory": sum(part.total for part in parts), "memory_free": sum(part.free for part in parts)}

    def _partitions(self) -> list[Any]:
        """Under MIG the whole GPU's memory needs privileges, but each partition's does not."""
        parts = []
        with contextlib.suppress(Unreadable):
            for index in range(self._ask(pynvml.nvmlDeviceGetMaxMigDeviceCount)):
                with contextlib.suppress(Unreadable):
                    partition = self._ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, index)
                    parts.append(_ask(pynvml.nvmlDeviceGetMemoryInfo, partition))
        return parts
