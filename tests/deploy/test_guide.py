"""docs/deploy.md and docs/configuration.md, followed as they are written."""

import re
import shlex
import subprocess
import threading
from pathlib import Path

from modelfleet.config.settings import Limits, Settings, read_settings
from modelfleet.testing import Provider
from modelfleet.workers.embedded import DURABLE, server_program
from tests.support.docs import examples
from tests.support.fleet import ROOT, Fleet, until
from tests.support.servers import PASSWORD, Server
from tests.support.settings import one_model


def commands(heading):
    return [shlex.split(line)[1:] for line in examples("docs/deploy.md", "sh", under=heading)[0].splitlines()]


def test_the_settings_examples_are_valid_and_the_defaults_true(tmp_path):
    path = tmp_path / "fleet.toml"
    path.write_text("\n".join(examples("docs/configuration.md", "toml")))
    limits = read_settings(path).limits
    assert (limits.model_dump(), limits.model_fields_set) == (Limits().model_dump(), set(Limits.model_fields))


def test_every_setting_is_in_the_docs():
    schema = Settings.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))))
    assert keys - words == set()


def test_the_redis_example_is_durable():
    (conf,) = examples("docs/deploy.md", "conf")
    assert all(f"{name} {value}\n" in conf for name, value in DURABLE.items())


def test_many_machines_then_backup_and_restore(tmp_path):
    with Provider(reply="Hello") as provider, Server(tmp_path / "old") as server:
        fleet = Fleet(one_model(provider), redis=server.url, up=False)

        def start_roles():
            for command in commands("3. Roles"):
                fleet.spawn(*command, *["--port", fleet.port] * (command[0] == "serve"))
            until(fleet.ready)

        with fleet:
            for command in commands("2. Keys"):
                fleet.cli(*command)
            start_roles()
            client = fleet.client()
            done = client.submit("r", "before").result(60)
            assert "m is ready on gpu-1" in fleet.cli("doctor", "--data", "issued/gpu-1").stdout
            provider.default.hold = hold = threading.Event()
            unfinished = client.submit("r", "during")
            until(lambda: provider.active)

            server.folder = tmp_path / "new"
            server.folder.mkdir()
            program = Path(server_program()).resolve()
            cli = program.with_name(program.name.partition("-")[0] + "-cli")
            backup = [cli, "-p", str(server.port), "--rdb", server.folder / "dump.rdb"]
            server.client.config_set("repl-diskless-sync-delay", 0)
            subprocess.run(backup, env={"REDISCLI_AUTH": PASSWORD}, check=True)
            fleet.kill_all()
            server.kill()
            hold.set()

            server.options["appendonly"] = "no"
            server.start()
            server.client.config_set("appendonly", "yes")
            until(lambda: not server.client.info("persistence")["aof_rewrite_in_progress"])
            server.kill()
            del server.options["appendonly"]
            server.start()
            start_roles()
            assert client.job(done.id).result(60) == done
            assert unfinished.result(60).text == "Hello"
