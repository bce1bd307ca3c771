"""The store that `modelfleet up` runs when it is given no Redis URL."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store.connection import embedded_socket
from modelfleet.workers.install import install

# Every write is on disk before it is acknowledged, and nothing is ever evicted.
DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
LOG = "server.log"
_OLDEST = 7


def server_program() -> str:
    """The one on PATH, unless it is too old."""
    for found in filter(None, map(shutil.which, ("valkey-server", "redis-server"))):
        said = subprocess.run([found, "--version"], capture_output=True, text=True, check=False).stdout
        if (version := re.search(r"v=(\d+)", said)) and int(version[1]) >= _OLDEST:
            return found
    return str(install("valkey-server", "valkey-server"))


def server_command(folder: Path, options: dict[str, str]) -> list[str]:
    """The command line of a durable server that keeps its files in `folder`, which is closed to other users."""
    _make_private(folder)
    files = {"save": "", "dir": str(folder), "rdbcompression": "no"}  # sealed content does not compress
    options = DURABLE | files | {"loglevel": "warning", "logfile": LOG} | options
    return [server_program(), *(word for name, value in options.items() for word in (f"--{name}", value))]


def store_folder(site: Site) -> Path:
    return site.data / "store"


def embedded_command(site: Site) -> list[str]:
    socket = embedded_socket(site)
    _make_private(socket.parent)
    return server_command(store_folder(site), {"port": "0", "unixsocket": str(socket), "unixsocketperm": "600"})


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The socket's folder may be in the shared temporary one, where anyone could have made it first.
    if folder.lstat().st_uid != os.geteuid():
        raise FleetError("permission_denied", f"{folder} is another user's. Run as its owner, or pass another --data")
    folder.chmod(0o700)
