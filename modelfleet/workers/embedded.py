"""The store that `modelfleet up` runs when it is given no Redis URL."""

import shutil
from pathlib import Path

from modelfleet.config.site import Site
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


def server_program() -> str:
    found = shutil.which("valkey-server") or shutil.which("redis-server")
    return found or str(install("valkey-server", "valkey-server"))


def server_command(folder: Path, options: dict[str, str]) -> list[str]:
    """The command line of a durable server that keeps its files in `folder`, which is closed to other users."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    options = DURABLE | {"save": "", "dir": str(folder), "loglevel": "warning", "logfile": LOG} | options
    return [server_program(), *(word for name, value in options.items() for word in (f"--{name}", value))]


def store_folder(site: Site) -> Path:
    return site.data / "store"


def embedded_command(site: Site) -> list[str]:
    socket = Path(embedded_socket(site))
    socket.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return server_command(store_folder(site), {"port": "0", "unixsocket": str(socket), "unixsocketperm": "600"})
