"""No Docker engine is needed: Compose resolves the file, and its commands run as plain processes."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from modelfleet.store.issuing import HELD
from modelfleet.testing import Provider
from modelfleet.workers.embedded import server_program
from modelfleet.workers.install import install
from modelfleet.workers.processes import die_with_parent
from tests.support.fleet import COMMAND, ROOT, until
from tests.support.servers import free_port

GIVEN = {"REDIS_PASSWORD": "redis-word", "FLOWER_PASSWORD": "flower-word", "OPENAI_API_KEY": "sk-cloud"}
CLOUD = """
[models.far]
adapter = "openai"
runtime = "cloud"
url = "http://127.0.0.1:11434/v1"
model = "far"
api_key_env = "OPENAI_API_KEY"
price = { request = "0.01" }
[routes.far]
primary = "far"
boundary = "cloud"
"""


def compose(*arguments, env=GIVEN):
    command = [install("docker-compose", "docker-compose"), "--env-file", os.devnull, "--profile", "*", *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = compose("config", "--format", "json")
    assert done.returncode == 0 and not done.stderr, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Stage:
    """Runs services with a folder for each volume, and a free loopback port for each fixed one."""

    def __init__(self, folder, services, provider, stack):
        self.folder, self._services, self._stack = folder, services, stack
        self.ports = {port: free_port() for port in ("6379", "8750", "5555")} | {"11434": provider.port}
        command = folder / "modelfleet"
        command.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
        command.chmod(0o755)
        shutil.copytree(ROOT / "deploy/config", folder / "config")
        config = folder / "config/fleet.toml"
        config.write_text(self._local(config.read_text() + CLOUD, {}))

    def start(self, name, replica=0):
        """Returns the process, and a function that runs its health check."""
        service = self._services[name]
        own = self.folder / f"{name}-{replica}"
        own.mkdir()
        paths = {"/tmp/heartbeat": own / "heartbeat", "/data": own / "data", "/config": own / "config"}
        paths |= {volume["target"]: self.folder / Path(volume["source"]).name for volume in service.get("volumes", ())}
        for path in paths.values():
            if path.parent == self.folder:
                path.mkdir(exist_ok=True)
        image = {"MODELFLEET_CONFIG": "/config/fleet.toml", "MODELFLEET_DATA": "/data"}
        env = {name: self._local(value, paths) for name, value in (image | service.get("environment", {})).items()}
        env |= {"PATH": f"{self.folder}:{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        command = [self._local(word, paths) for word in service["command"]]
        if name == "redis":
            command = [server_program(), *command[1:], "--bind", "127.0.0.1", "--port", str(self.ports["6379"])]
        cwd = paths["/data"] if name == "redis" else own
        process = self._stack.enter_context(subprocess.Popen(command, cwd=cwd, env=env, preexec_fn=die_with_parent()))
        self._stack.callback(process.kill)

        def healthy():
            assert process.poll() is None, f"{name} has ended"
            kind, *check = (self._local(word, paths) for word in service["healthcheck"]["test"])
            return subprocess.run(check, shell=kind == "CMD-SHELL", env=env, capture_output=True).returncode == 0

        return process, healthy

    def _local(self, text, paths):
        text = text.replace("/issued/$", f"{self.folder}/issued/$")
        for inside, outside in paths.items():
            text = str(outside) + text.removeprefix(inside) if text.startswith(inside) else text
        for fixed, free in self.ports.items():
            text = text.replace(fixed, str(free))
        return text.replace("@redis:", "@127.0.0.1:").replace("0.0.0.0", "127.0.0.1")


def test_it_refuses_to_run_without_passwords():
    assert "REDIS_PASSWORD" in compose("config", env={"FLOWER_PASSWORD": "given"}).stderr


def test_each_service_is_checked_scalable_and_closed(services):
    for name, service in services.items():
        assert name == "keys" or service["healthcheck"]["test"]
        assert "container_name" not in service
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    assert [name for name, service in services.items() if "sk-cloud" in json.dumps(service)] == ["cloud"]
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()


def test_its_commands_make_a_working_fleet(services, tmp_path):
    with Provider(reply="Hello") as provider, ExitStack() as stack:
        provider.model("qwen3:4b", reply="Hello")
        stage = Stage(tmp_path, services, provider, stack)
        (tmp_path / "issued").mkdir()
        for volume in services["keys"]["volumes"][1:]:
            (tmp_path / volume["target"].lstrip("/")).symlink_to(tmp_path / volume["source"])
        stage.start("redis")
        assert stage.start("keys")[0].wait() == 0
        for role in ("route", "vet", "cloud"):
            assert {path.name for path in (tmp_path / f"{role}-keys/secrets").iterdir()} == set(HELD[role])

        names = ("router", "vet", "cloud", "host", "front", "flower")
        started = {name: stage.start(name) for name in names}
        for _, healthy in started.values():
            until(healthy, timeout=120, every=0.3)
        key = (tmp_path / "front-keys/secrets/admin-key").read_text().strip()
        url = f"http://127.0.0.1:{stage.ports['8750']}"
        http = stack.enter_context(
            httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=60)
        )
        until(lambda: http.get("/readyz").status_code == 200)

        def ask(route):
            reply = http.post(
                "/v1/chat/completions", json={"model": route, "messages": [{"role": "user", "content": "Hi"}]}
            )
            return reply.raise_for_status().json()["choices"][0]["message"]["content"]

        assert [ask("chat"), ask("far")] == ["Hello", "Hello"]
        assert provider.calls("far")[0].headers["authorization"] == "Bearer sk-cloud"

        # Scaled to two and back to one, which is also a rolling upgrade.
        for _, healthy in [stage.start(name, 1) for name in ("router", "cloud", "host")]:
            until(healthy, timeout=120, every=0.3)
        for name in ("router", "cloud", "host"):
            started[name][0].terminate()
            assert [ask("chat"), ask("far")] == ["Hello", "Hello"]
            assert started[name][0].wait(60) == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_systemd_unit_is_valid(tmp_path):
    unit = tmp_path / "modelfleet-host.service"
    text = (ROOT / "deploy" / unit.name).read_text()
    unit.write_text(text.replace("/opt/modelfleet/bin/modelfleet", f"{sys.executable} -m modelfleet"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
