"""Whether a machine has the hardware, the room and the calm to run a model. Pure."""

from collections.abc import Sequence

from modelfleet.config.records import HostPolicy, ModelRecord
from modelfleet.domain.evidence import Accelerator, RuntimeFacts
from modelfleet.probes.devices import Device
from modelfleet.probes.machine import Readings
from modelfleet.probes.runtime import Location

_MARGIN = 0.05
_LOADED_SIZE = 1.2  # weights on disk to memory in use, with buffers and a modest cache


def gpus_of(record: ModelRecord, readings: Readings, accelerator: Accelerator | None) -> list[Device]:
    if record.gpus:
        return [gpu for index, gpu in enumerate(readings.gpus) if index in record.gpus]
    return [] if "cpu" in (accelerator, record.accelerator) else readings.gpus


def accelerator_of(facts: RuntimeFacts, location: Location, readings: Readings) -> Accelerator | None:
    """What the model runs on."""
    if facts.loaded and facts.vram == 0:
        return "cpu"
    if location.accelerator not in (None, "cpu"):
        return location.accelerator
    kinds = {gpu.kind for gpu in readings.gpus}
    if facts.vram:
        return kinds.pop() if len(kinds) == 1 else None
    # With a GPU at hand, a listener that does not use it may be a proxy, or may not have loaded the model yet.
    return None if kinds else location.accelerator


def lacks_hardware(record: ModelRecord, readings: Readings, accelerator: Accelerator | None) -> bool:
    if any(index >= len(readings.gpus) for index in record.gpus):
        return True
    present = {"cpu", accelerator, *(gpu.kind for gpu in gpus_of(record, readings, accelerator))}
    return record.accelerator is not None and record.accelerator not in present


def pressure(system: Device, gpus: Sequence[Device]) -> float | None:
    """The fullest of memory and heat. A GPU's memory is left out, since some runtimes claim all of it at the start."""
    shares = [_memory(system), *(_heat(device) for device in (system, *gpus))]
    return max((share for share in shares if share is not None), default=None)


def strain(policy: HostPolicy, system: Device, gpus: Sequence[Device], before: str | None) -> str | None:
    """The pressure that pauses the host, given the one that paused it before."""

    def margin(code: str) -> float:
        return _MARGIN if code == before else 0

    if (_memory(system) or 0) >= policy.memory - margin("memory_pressure"):
        return "memory_pressure"
    if any((_heat(device) or 0) >= policy.heat - margin("thermal_pressure") for device in (system, *gpus)):
        return "thermal_pressure"
    if system.unplugged and system.battery is not None and system.battery < policy.battery + margin("battery_low"):
        return "battery_low"
    return None


def need(record: ModelRecord, facts: RuntimeFacts) -> int | None:
    """The bytes that the model takes once it is loaded."""
    if facts.loaded and facts.size:
        return facts.size
    return record.memory or (int(facts.size * _LOADED_SIZE) if facts.size else None)


def room(record: ModelRecord, facts: RuntimeFacts, system: Device, gpus: Sequence[Device]) -> int | None:
    """The bytes that one model could have to itself. Unless it needs a GPU, it may spill into RAM."""
    own = [gpu for gpu in gpus if not gpu.unified]
    return _free(facts, own if own and record.accelerator not in (None, "cpu") else [*own, system])


def shared_room(facts: RuntimeFacts, system: Device, gpus: Sequence[Device]) -> int | None:
    """The bytes in which models can stay side by side: a runtime unloads one rather than spill another."""
    return _free(facts, [gpu for gpu in gpus if not gpu.unified] or [system])


def _free(facts: RuntimeFacts, pools: Sequence[Device]) -> int | None:
    """As if the runtime had unloaded all its models."""
    free = [device.memory_free for device in pools if device.memory_free is not None]
    return sum(free) + (facts.resident or 0) if len(free) == len(pools) else None


def _memory(device: Device) -> float | None:
    return 1 - device.memory_free / device.memory if device.memory and device.memory_free is not None else None


def _heat(device: Device) -> float | None:
    if device.throttled:
        return 1.0
    if device.temperature is None or not device.temperature_limit:
        return None
    return min(1.0, device.temperature / device.temperature_limit)
