"""What starting a process, and knowing that it lives, takes."""

import ctypes
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

HEARTBEAT = "MODELFLEET_HEARTBEAT"
_PR_SET_PDEATHSIG = 1


def die_with_parent(death: signal.Signals = signal.SIGTERM) -> Callable[[], object]:
    """A function for a new child to call, so that it gets `death` even if its parent is killed. Linux only."""
    if sys.platform != "linux":
        return lambda: None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(death))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def beat() -> None:
    """Show whoever supervises this worker that it still turns: a process can live on without consuming."""
    if path := os.environ.get(HEARTBEAT):
        with suppress(OSError):  # a full disk must not stop the work
            Path(path).touch()
    if address := os.environ.get("NOTIFY_SOCKET"):  # systemd's watchdog
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            notify.sendto(b"WATCHDOG=1", socket.MSG_DONTWAIT, address)
