"""Runs an example's fleet.toml on a real fleet, with test servers standing in for its models."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from modelfleet.testing import Provider

MODELFLEET = [sys.executable, "-m", "modelfleet"]


@contextmanager
def fleet_of(example: str, *, local: Provider, cloud: Provider | None = None) -> Iterator[Path]:
    """Yields the fleet's temporary folder. Meanwhile `Client()` and the command line find this fleet."""
    settings = Path(example).with_name("fleet.toml").read_text().replace("http://127.0.0.1:11434", local.url)
    if cloud:
        settings = settings.replace("https://api.openai.com", cloud.url)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "fleet.toml").write_text(settings)
        os.environ.update(MODELFLEET_CONFIG=f"{folder}/fleet.toml", MODELFLEET_DATA=f"{folder}/data")
        os.environ.update(MODELFLEET_REDIS_URL="", OPENAI_API_KEY="simulated")
        with (folder / "log").open("w") as log:
            up = subprocess.Popen([*MODELFLEET, "up", "--port", str(port)], stdout=log, stderr=log)
        try:
            while not _ready(port):
                if up.poll() is not None:
                    sys.exit((folder / "log").read_text())
                time.sleep(0.1)
            yield folder
        finally:
            up.terminate()
            up.wait()


def modelfleet(*arguments: object) -> str:
    """What a command prints."""
    return subprocess.run([*MODELFLEET, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def _ready(port: int) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success
    return False
