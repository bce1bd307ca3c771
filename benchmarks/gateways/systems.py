"""Installing and starting each system under test, and metering all of its processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import platformdirs
import psutil

from modelfleet.workers.processes import free_port
from tests.support.fleet import COMMAND, Fleet, until

LITELLM = "litellm[proxy]==1.108.22"
# With the latest Hono, which its own ranges allow, Portkey fails every streamed request.
PORTKEY = ("@portkey-ai/gateway@1.15.2", "hono@4.9.7", "@hono/node-server@1.13.8", "@hono/node-ws@1.2.0")
PEERS = platformdirs.user_cache_path("modelfleet") / "peers"
KEY = "sk-benchmark-only-0123456789abcdef"

# The defaults: synced writes, sealed content, a cloud model behind the gate, and a budget.
_MODEL = """
[models.{name}]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "test"
context = 2000000
concurrency = 1000
price = {{ input = "2.50", output = "10.00" }}

[routes.{name}]
primary = "{name}"
boundary = "cloud"
budget = {{ limit = "1000000" }}
"""


@dataclass
class System:
    name: str
    url: str
    roots: list[psutil.Process]
    headers: dict[str, dict[str, str]] = field(default_factory=dict)  # by route
    fleet: Fleet | None = None
    errors: Counter[str] = field(default_factory=Counter)  # by route

    def cpu(self) -> Counter[str]:
        """Seconds, by program. A child that has ended, such as one that rewrote Redis's log, counts as its parent."""
        used: Counter[str] = Counter()
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                used[process.name()] += sum(process.cpu_times()[:4])
        return used

    def memory(self) -> int:
        """Bytes, with shared pages counted once."""
        used = 0
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                used += process.memory_full_info().pss
        return used

    def _processes(self) -> list[psutil.Process]:
        return [process for root in self.roots for process in (root, *root.children(recursive=True))]


@contextmanager
def started(command: list[str], url: str, **options: object) -> Iterator[psutil.Popen]:
    """Runs a server for the length of the block, from the moment that `url` answers."""

    def answers() -> bool:
        assert process.poll() is None, f"{command[0]} has exited"
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False, verify=False) is not None
        return False

    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        until(answers, timeout=180)
        yield process
    finally:
        for each in [*process.children(recursive=True), process] if process.poll() is None else []:
            each.kill()
        process.wait()


@contextmanager
def provider(*options: str) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    with started([*COMMAND, "test-provider", "--port", str(port), *options], f"{url}/v1/models"):
        yield url


@contextmanager
def modelfleet(providers: dict[str, str], *, extra: str = "", env: dict[str, str] | None = None) -> Iterator[System]:
    config = "".join(_MODEL.format(name=name, url=url) for name, url in providers.items())
    with Fleet(config + extra, env=env) as fleet:
        # A backend's own key, rather than the administrator's.
        headers = {"authorization": f"Bearer {fleet.json('keys', 'create', 'benchmark')['key']}"}
        try:
            yield System(
                "modelfleet", fleet.url, [psutil.Process(fleet.process.pid)], dict.fromkeys(providers, headers), fleet
            )
        finally:
            fleet.logs = str  # nothing to show unless it failed to start


@contextmanager
def litellm(providers: dict[str, str]) -> Iterator[System]:
    home = PEERS / LITELLM.rpartition("=")[2]
    if not (home / "bin/litellm").exists():
        uv = str(Path(sys.executable).with_name("uv"))
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, home], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", home, LITELLM], check=True)
    models = [
        {"model_name": name, "litellm_params": {"model": "openai/gpt-4o", "api_base": f"{url}/v1", "api_key": KEY}}
        for name, url in providers.items()
    ]
    url = f"http://127.0.0.1:{(port := free_port())}"
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": KEY}}))
        command = [str(home / "bin/litellm"), "--config", str(config), "--host", "127.0.0.1", "--port", str(port)]
        env = os.environ | {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MODE": "PRODUCTION",
        }
        with started(command, f"{url}/health/liveliness", env=env, cwd=folder) as process:
            yield System("LiteLLM", url, [process], {name: {"authorization": f"Bearer {KEY}"} for name in providers})


@contextmanager
def portkey(providers: dict[str, str]) -> Iterator[System]:
    server = PEERS / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
    if not server.exists():
        subprocess.run(
            ["npm", "install", "--silent", "--ignore-scripts", "--prefix", PEERS / "portkey", *PORTKEY], check=True
        )
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        "node",
        "--require",
        str(Path(__file__).with_name("loopback.cjs")),
        str(server),
        "--headless",
        f"--port={port}",
    ]
    with started(command, url, env=os.environ | {"NODE_ENV": "production"}) as process:
        common = {"authorization": f"Bearer {KEY}", "x-portkey-provider": "openai"}
        headers = {name: common | {"x-portkey-custom-host": f"{place}/v1"} for name, place in providers.items()}
        yield System("Portkey", url, [process], headers)


SYSTEMS = {"modelfleet": modelfleet, "litellm": litellm} | ({"portkey": portkey} if shutil.which("npm") else {})
