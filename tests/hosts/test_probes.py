import hashlib
import pickle
import socket
import zipfile
from types import SimpleNamespace

import psutil
import pynvml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelfleet.config.records import ModelRecord
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.probes import weights
from modelfleet.probes.amd import AmdProbe
from modelfleet.probes.attestation import attest, holds
from modelfleet.probes.devices import Unreadable
from modelfleet.probes.energy import Meter
from modelfleet.probes.machine import Machine
from modelfleet.probes.nvidia import NvidiaProbe
from modelfleet.probes.runtime import Location, locate, place_of
from modelfleet.probes.system import SystemProbe

MEASURES = ("load", "memory", "temperature", "energy")


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def test_on_this_machine_every_measure_is_read_or_has_a_reason():
    readings = Machine().read(["system", "nvidia", "amd", "no.such:Probe"], 1.0)
    assert readings.system.memory == psutil.virtual_memory().total
    assert readings.system.unknown["load"] == "needs two readings"
    for device in readings.devices:
        assert all((getattr(device, measure) is None) == (measure in device.unknown) for measure in MEASURES)
    assert readings.unreadable["no.such:Probe"] == "the probe raised ModuleNotFoundError"


def test_a_system_without_sensors_says_why(monkeypatch, tmp_path):
    monkeypatch.delattr(psutil, "sensors_temperatures", raising=False)
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(percent=40, power_plugged=False))
    (system,) = SystemProbe(tmp_path).read()
    assert (system.temperature, system.energy, system.battery, system.unplugged) == (None, None, 0.4, True)
    assert "psutil reads no temperatures" in system.unknown["temperature"]


def test_rapl_adds_packages_only_and_survives_a_wrap(tmp_path):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:1": "psys"}
    for zone, name in zones.items():
        write(tmp_path / zone, name=name, energy_uj=9_000_000, max_energy_range_uj=10_000_000)
    probe = SystemProbe(tmp_path)
    assert probe.read()[0].energy == 0
    for zone in zones:
        write(tmp_path / zone, energy_uj=2_600_000)
    assert probe.energy("system") == 1
    (tmp_path / "intel-rapl:0" / "energy_uj").unlink()
    assert "energy_uj" in probe.read()[0].unknown["energy"]


def test_amd_cards_are_read_from_sysfs(tmp_path):
    for card in ("card10", "card2"):
        device = tmp_path / card / "device"
        write(device, mem_info_vram_total=16_000, mem_info_vram_used=card[4:], gpu_busy_percent=35)
        write(device / "hwmon" / "hwmon3", temp1_input=61_000, temp1_crit=100_000, power1_average=200_000_000)
    probe = AmdProbe(tmp_path)
    first, second = probe.read()
    assert (first.name, first.load, first.memory_free, first.temperature) == ("rocm:0", 0.35, 15_998, 61)
    assert second.memory_free == 15_990
    assert probe.energy("rocm:0") > first.energy


@pytest.fixture
def nvml(monkeypatch):
    """Answers by the end of each function's name. An NVML error class is raised."""
    answers = {
        "Count": 1,
        "HandleByIndex": "handle",
        "Name": "GPU",
        "UtilizationRates": SimpleNamespace(gpu=50),
        "MemoryInfo": SimpleNamespace(total=100, free=60),
        "Temperature": 70,
        "TemperatureThreshold": 90,
        "CurrentClocksEventReasons": 0x5,
        "TotalEnergyConsumption": 7200,
    }

    def answer(name):
        if isinstance(answers[name], type):
            raise answers[name]()
        return answers[name]

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name in answers:
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda *_, name=name: answer(name))
    return answers


def test_nvml_energy_is_in_mwh_and_survives_a_reset(nvml):
    probe = NvidiaProbe()
    (gpu,) = probe.read()
    assert (gpu.load, gpu.memory_free, gpu.throttled, gpu.energy) == (0.5, 60, False, 0)
    nvml["TotalEnergyConsumption"] = 7200 + 3600
    assert probe.read()[0].energy == probe.energy("cuda:0") == 1
    nvml.update(TotalEnergyConsumption=3600, CurrentClocksEventReasons=0x40)
    (gpu,) = probe.read()
    assert (gpu.energy, gpu.throttled) == (2, True)


def test_nvml_fields_fail_one_by_one(nvml):
    nvml.update(MemoryInfo=pynvml.NVMLError_NotSupported, TotalEnergyConsumption=pynvml.NVMLError_NotSupported)
    (gpu,) = NvidiaProbe().read()
    assert (gpu.unified, gpu.memory, gpu.temperature) == (True, psutil.virtual_memory().total, 70)
    assert (gpu.energy, gpu.unknown) == (None, {"energy": "NVML: Not Supported"})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 1000)), max_size=40))
def test_overlapping_attempts_share_exactly_what_was_used_while_any_ran(steps):
    counter, busy, shared, running = 0, 0, 0, {}
    meter = Meter(lambda: counter)
    for attempt, used in steps:
        counter += used
        busy += used if running else 0
        if attempt in running:
            shared += meter.stop(running.pop(attempt))
        else:
            running[attempt] = meter.start()
    assert shared + sum(map(meter.stop, running.values())) == pytest.approx(busy)


def test_energy_is_unknown_for_an_attempt_during_which_the_counter_failed():
    values = iter([None, 5, 6, 9])

    def read():
        if (value := next(values)) is None:
            raise Unreadable
        return value

    meter = Meter(read)
    assert meter.stop(meter.start()) is None
    assert meter.stop(meter.start()) == 3


@pytest.mark.parametrize(
    ("addresses", "place"),
    [
        (["127.0.0.1", "::1", "::ffff:127.0.0.1"], "loopback"),
        (["127.0.0.1", "192.168.1.4"], "network"),
        (["100.64.0.7", "fd00::1"], "network"),
        (["10.0.0.1", "1.2.3.4"], "public"),
        (["::ffff:1.2.3.4"], "public"),
    ],
)
def test_a_name_is_as_far_as_its_farthest_address(addresses, place):
    assert place_of(addresses) == place


def test_a_listener_on_loopback_is_found_closed_to_the_network():
    with socket.create_server(("127.0.0.1", 0)) as server:
        location = locate(f"http://localhost:{server.getsockname()[1]}")
    assert location.place == "loopback" and not location.exposed


@pytest.mark.parametrize(
    ("change", "claim"),
    [
        ({"enrolled": False}, "logs"),
        ({"location": Location("network")}, "prompts"),
        ({"location": Location("loopback", exposed=True)}, "closed_to_network"),
        ({"facts": RuntimeFacts(forwards=True)}, "answers"),
        ({"facts": RuntimeFacts(fault="runtime_unreachable")}, "runtime_health"),
        ({"record": ModelRecord(leaves_device=["telemetry"])}, "telemetry"),
    ],
)
def test_one_failed_claim_breaks_an_attestation(change, claim):
    sound = {
        "record": ModelRecord(),
        "facts": RuntimeFacts(),
        "location": Location("loopback", False),
        "enrolled": True,
    }
    assert holds(attest(**sound))
    broken = attest(**sound | change)
    assert broken[claim].basis == "failed" and not holds(broken)


def test_pickles_are_found_whatever_they_are_called(tmp_path):
    (tmp_path / "a.gguf").write_bytes(b"GGUF\3\0\0\0")
    (tmp_path / "b.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    (tmp_path / "c.safetensors").write_bytes(pickle.dumps([1]))
    with zipfile.ZipFile(tmp_path / "d.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps([1]))
    (tmp_path / "e.bin").write_bytes(pickle.dumps([1], protocol=0))
    write(tmp_path, **{"config.json": "{}", "modeling.py": ""})
    write(tmp_path / "copy", **{"a.gguf": "not what it says"})
    assert weights.formats_of(tmp_path) == {
        "a.gguf": "gguf",
        "b.safetensors": "safetensors",
        "c.safetensors": "pickle",
        "d.bin": "pickle",
        "e.bin": "unknown",
        "modeling.py": "code",
        "copy/a.gguf": "unknown",
    }


def test_a_digest_follows_the_files(tmp_path):
    file = tmp_path / "model.gguf"
    file.write_bytes(b"one")
    assert weights.digest_of(file) == hashlib.sha256(b"one").hexdigest()
    before = weights.digest_of(tmp_path)
    file.write_bytes(b"other")
    assert weights.digest_of(tmp_path) != before
