"""Where a runtime really is, and what it runs on, as seen from outside it. These calls block."""

import contextlib
import functools
import ipaddress
import platform
import socket
import threading
import time
from collections.abc import Iterable
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

import psutil
from msgspec import Struct

from modelfleet.domain.evidence import Accelerator

Place: TypeAlias = Literal["process", "loopback", "network", "public", "unresolved"]

_LOOKING = threading.Lock()
_LIBRARIES: dict[Accelerator, str] = {
    "cuda": "libcuda.",
    "rocm": "amdhip64",
    "vulkan": "ggml-vulkan",
    "directml": "directml.dll",
}


class Location(Struct, frozen=True, omit_defaults=True):
    place: Place
    exposed: bool | None = None  # whether other machines can connect to it
    accelerator: Accelerator | None = None  # the one whose library it has loaded
    folder: str = ""  # its working directory

    @property
    def on_machine(self) -> bool:
        return self.place in ("process", "loopback")


def locate(url: str) -> Location:
    """An empty address is the worker's own process. Nothing is sent to the runtime."""
    if not url:
        return Location("process", False, _accelerator([psutil.Process().pid]))
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        found = socket.getaddrinfo(parts.hostname, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return Location("unresolved")
    if (place := place_of(str(entry[4][0]) for entry in found)) != "loopback":
        return Location(place)
    second = int(time.monotonic())
    with _LOOKING:
        return _listening(port, second)


@functools.lru_cache(maxsize=32)
def _listening(port: int, _second: int) -> Location:
    """It walks every process's sockets, so the models of one runtime share a look."""
    listeners = []
    with contextlib.suppress(psutil.Error, OSError):
        listeners = [
            (link.laddr[0], link.pid)
            for link in psutil.net_connections("tcp")
            if link.status == psutil.CONN_LISTEN and link.laddr and link.laddr[1] == port
        ]
    if not listeners:
        return Location("loopback")
    exposed = not all(_address(address).is_loopback for address, _ in listeners)
    pids = [pid for _, pid in listeners if pid]
    folder = ""
    with contextlib.suppress(psutil.Error, IndexError):
        folder = psutil.Process(pids[0]).cwd()
    return Location("loopback", exposed, _accelerator(pids), folder)


def place_of(addresses: Iterable[str]) -> Place:
    """A name counts as the farthest of its addresses."""
    parsed = [_address(address) for address in addresses]
    if any(address.is_global for address in parsed):
        return "public"
    return "loopback" if all(address.is_loopback or address.is_unspecified for address in parsed) else "network"


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def _accelerator(pids: Iterable[int]) -> Accelerator | None:
    if platform.system() == "Darwin":  # which shows no process's libraries
        return "metal" if platform.machine() == "arm64" else None
    paths = ""
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            for member in (process, *process.children(recursive=True)):
                paths += " ".join(mapped.path for mapped in member.memory_maps()).lower()
    return next((kind for kind, library in _LIBRARIES.items() if library in paths), "cpu") if paths else None
