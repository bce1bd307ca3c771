"""A real fleet for a test: `modelfleet up` in a folder of its own."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar

import httpx
import psutil

import modelfleet
from modelfleet.config.site import Site
from modelfleet.store.secrets import Secrets
from modelfleet.workers.processes import die_with_parent
from tests.support.servers import connect, free_port
from tests.support.waiting import until

__all__ = ["COMMAND", "ROOT", "Fleet", "running", "until"]

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "modelfleet"]


class Fleet:
    """`with Fleet(toml) as fleet:` returns once /readyz answers 200.

    `env` adds variables for all its processes. They can import `tests.*`, and any module in `fleet.folder`.
    With `up=False` nothing is started, for a test that spawns the roles itself.
    """

    live: ClassVar[set] = set()  # a test that fails shows their logs

    def __init__(self, toml, *, env=None, redis=None, up=True):
        self.folder = Path(tempfile.mkdtemp(prefix="fleet-"))
        self.site = Site(self.folder / "fleet.toml", self.folder / "data", redis)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api_key = f"mf-{secrets.token_hex(16)}"
        own = {"MODELFLEET_API_KEY": self.api_key, "PYTHONPATH": f"{ROOT}{os.pathsep}{self.folder}", "COLUMNS": "200"}
        self.env = os.environ | self.site.environment | own | (env or {})
        self.process = None
        self._up = up
        self._log = self.folder / "fleet.log"
        self._log.touch()
        Fleet.live.add(self)
        self._spawned = []
        self._open = ExitStack()
        self.configure(toml)

    def __enter__(self):
        try:
            return self.start() if self._up else self
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    def __exit__(self, *raised):
        Fleet.live.discard(self)
        self._open.close()
        self.kill_all()
        if raised[0]:
            print(self.logs()[-20_000:])
        shutil.rmtree(self.folder, ignore_errors=True)

    def configure(self, toml):
        """Replace fleet.toml. A running router takes it up by itself."""
        draft = self.folder / "fleet.toml.new"
        draft.write_text(toml)
        draft.replace(self.site.config)

    def start(self):
        self.process = self.spawn("up", "--port", self.port)
        until(lambda: self.process.poll() is not None or self.ready(), timeout=120)
        assert self.process.poll() is None, self.logs()
        return self

    def ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False, verify=False).status_code == 200
        return False

    def stop(self):
        """Drain as on SIGTERM, and return the exit status. `start` carries on from there."""
        self.process.terminate()
        return self.process.wait(timeout=120)

    def kill_all(self):
        """SIGKILL every process at once, the store included."""
        doomed = self.processes()
        for process in doomed:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._spawned:
            process.wait()
        until(lambda: not any(map(running, doomed)), every=0.01)

    def processes(self):
        roots = [psutil.Process(process.pid) for process in self._spawned if process.poll() is None]
        return [process for root in roots for process in (root, *root.children(recursive=True))]

    def pid(self, role):
        """Of the latest route, host, cloud, vet, serve or store that `up` started."""
        return int(re.findall(rf"Started {role}, pid (\d+)", self.logs())[-1])

    def kill(self, role, number=signal.SIGKILL):
        """Signal one of `up`'s processes, and return its pid. `up` restarts those that die."""
        process = until(lambda: next((p for p in self.processes() if p.pid == self.pid(role) and running(p)), None))
        process.send_signal(number)
        return process.pid

    def spawn(self, *arguments, env=None):
        """Start any command in the background. It writes to `logs()`, and ends with the fleet."""
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent(signal.SIGKILL),
            )
        self._spawned.append(process)
        return process

    def start_worker(self, role, *, host=None, env=None):
        """One more worker, which nobody restarts. Returns its Popen at once."""
        if host:
            Secrets.ensure(self.site, host)
        return self.spawn("worker", role, env=({"MODELFLEET_HOST": host} if host else {}) | (env or {}))

    def cli(self, *arguments, check=True, input=None, env=None, timeout=120):
        """Run a command against this fleet, and return its CompletedProcess."""
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments):
        """What a command reports with --json."""
        return json.loads(self.cli(*arguments, "--json").stdout)

    def client(self):
        """A blocking Client that is closed with the fleet."""
        client = modelfleet.Client(config=self.site.config, data=self.site.data, redis=self.site.redis)
        return self._open.enter_context(client)

    def async_client(self):
        """For `async with`."""
        return modelfleet.AsyncClient(config=self.site.config, data=self.site.data, redis=self.site.redis)

    def http(self, key=None):
        """An httpx.Client with the administrator's key, or another. It is closed with the fleet."""
        headers = {"Authorization": f"Bearer {key or self.api_key}"}
        client = httpx.Client(base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=60)
        return self._open.enter_context(client)

    def redis(self, **options):
        return self._open.enter_context(connect(self.site, **options))

    def logs(self):
        """All that every process has printed."""
        return self._log.read_text(errors="replace")


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
