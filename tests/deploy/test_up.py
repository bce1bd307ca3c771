import signal
import socket
import stat
import threading

import psutil
import pytest

from modelfleet.store.connection import embedded_socket
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, running, until
from tests.support.servers import free_port
from tests.support.settings import one_model

SPY = """
import os
def answer(request):
    return " ".join(name for name in ("CLOUD_KEY", "MODELFLEET_API_KEY", "HOME") if name in os.environ)
"""
MORE = """
[models.spy]
adapter = "python"
runtime = "local"
model = "spy:answer"
[models.far]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "far"
api_key_env = "CLOUD_KEY"
price = {{ request = "0.01" }}
[routes.spy]
primary = "spy"
[routes.far]
primary = "far"
boundary = "cloud"
"""


@pytest.fixture(scope="module")
def provider():
    with Provider(reply=lambda request: request.prompt.upper()) as provider:
        yield provider


@pytest.fixture(scope="module")
def fleet(provider):
    settings = one_model(provider, model="concurrency = 8", top="limits = { lease = 2 }")
    fleet = Fleet(settings + MORE.format(url=provider.url), env={"CLOUD_KEY": "sk-cloud"})
    (fleet.folder / "spy.py").write_text(SPY)
    with fleet:
        yield fleet


@pytest.fixture
def hold(provider):
    """Answers wait until it is set."""
    provider.clear()
    provider.default.hold = event = threading.Event()
    yield event
    event.set()


def test_the_store_is_durable_and_closed_to_others(fleet):
    assert fleet.redis(decode_responses=True).config_get("appendonly", "appendfsync", "maxmemory-policy", "port") == {
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
        "port": "0",
    }
    for path in (embedded_socket(fleet.site), *(fleet.site.data / "store").rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_a_key_reaches_only_the_role_that_needs_it(fleet, provider):
    assert fleet.client().submit("spy", "Which?").result(60).text == "HOME"
    fleet.client().submit("far", "Hello").result(60)
    assert provider.calls("far")[-1].headers["authorization"] == "Bearer sk-cloud"


def test_killing_the_host_worker_amid_a_thousand_jobs_loses_none(fleet, provider):
    provider.clear()
    prompts = [f"job {number}" for number in range(1000)]
    killer = threading.Thread(
        target=lambda: until(lambda: len(provider.requests) > 300, every=0.001) and fleet.kill("host")
    )
    killer.start()
    assert [result.text for result in fleet.client().map("r", prompts)] == [prompt.upper() for prompt in prompts]
    killer.join()
    assert "host ended (signal 9)" in fleet.logs()


def test_a_stop_finishes_what_has_started_and_a_start_carries_on(fleet, provider, hold):

    client = fleet.client()
    jobs = [client.submit("r", f"job {number}") for number in range(40)]
    until(lambda: provider.active == 8)
    processes = fleet.processes()
    fleet.process.send_signal(signal.SIGINT)
    until(lambda: not fleet.ready())
    fleet.kill("store")  # which the drain needs, and so must bring back
    hold.set()
    assert fleet.process.wait(60) == 0
    assert not any(map(running, processes))
    fleet.start()
    assert {job.result(60).state for job in jobs} == {"succeeded"}
    assert len(provider.requests) == 40


def test_a_second_ctrl_c_stops_at_once(fleet, provider, hold):
    job = fleet.client().submit("r", "slow")
    until(lambda: provider.active)
    fleet.process.send_signal(signal.SIGINT)
    until(lambda: not fleet.ready())
    fleet.process.send_signal(signal.SIGINT)
    fleet.process.wait(60)
    hold.set()
    fleet.start()
    assert job.result(60).text == "SLOW"


def test_killing_the_supervisor_leaves_no_process(fleet):
    processes = fleet.processes()
    assert len(processes) == 7
    fleet.process.kill()
    until(lambda: not any(map(running, processes)))
    fleet.start()


def test_the_store_is_restarted_with_its_jobs(fleet, provider, hold):
    job = fleet.client().submit("r", "kept")
    until(lambda: provider.active)
    killed = fleet.kill("store")
    hold.set()
    until(lambda: fleet.pid("store") != killed and fleet.ready())
    assert job.result(60).text == "KEPT"
    assert len(provider.requests) == 1


def test_each_process_is_named_for_its_role(fleet):
    assert psutil.Process(fleet.pid("cloud")).cmdline()[0] == "modelfleet cloud"


def test_settings_reload_and_a_bad_file_is_refused(fleet, provider):
    good = fleet.site.config.read_text()
    client, workers = fleet.client(), [fleet.pid(role) for role in ("route", "cloud", "serve")]
    dearer = good.replace('request = "0.01"', 'request = "0.02"')
    fleet.configure(
        dearer + '[routes.new]\nprimary = "far"\nboundary = "cloud"\nbudget = { limit = "0.03" }\nretries = 0'
    )
    until(lambda: "new" in [model["id"] for model in fleet.http().get("/v1/models").json()["data"]])
    assert client.submit("new", "one").result(60).cost == 20_000_000_000
    assert client.submit("new", "two").wait(60).error.code == "budget_exceeded"
    assert workers == [fleet.pid(role) for role in ("route", "cloud", "serve")]

    fleet.configure(good.replace("primary", "primry"))
    until(lambda: "primry" in fleet.logs())
    assert client.submit("far", "three").result(60).cost == 20_000_000_000
    fleet.kill("route")
    assert client.submit("far", "four").result(60).cost == 20_000_000_000
    fleet.configure(good)


def test_what_stops_it_starting_is_named(fleet, tmp_path):
    def refusal(*arguments):
        done = fleet.cli("up", "--port", free_port(), *arguments, check=False)
        assert done.returncode == 1
        return done.stderr

    assert "A fleet already runs" in refusal()
    assert "modelfleet init" in refusal("--config", tmp_path / "absent.toml")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Pass another --port" in refusal("--data", tmp_path / "a", "--port", taken.getsockname()[1])
    unreachable = refusal("--data", tmp_path / "b", "--redis", f"redis://:hush@127.0.0.1:{free_port()}")
    assert "Cannot use Redis" in unreachable and "hush" not in unreachable

    damaged = tmp_path / "c" / "store" / "appendonlydir"
    damaged.mkdir(parents=True)
    (damaged / "appendonly.aof.manifest").write_text("nonsense\n")
    assert "whose keys are not in" in refusal("--data", tmp_path / "c")
    assert "whose keys are not in" in refusal(
        "--data", tmp_path / "d", "--redis", f"unix://{embedded_socket(fleet.site)}"
    )
    fleet.cli("keys", "init", "--data", tmp_path / "c")
    assert "The embedded server did not start" in refusal("--data", tmp_path / "c")


def test_a_long_data_path_and_an_old_redis_on_path_are_no_obstacle(provider, tmp_path):
    old = tmp_path / "redis-server"
    old.write_text("#!/bin/sh\necho Redis server v=6.0.16")
    old.chmod(0o755)
    fleet = Fleet(one_model(provider), env={"PATH": str(tmp_path)})
    data = fleet.folder / ("deep é " * 20).strip()
    fleet.env["MODELFLEET_DATA"] = str(data)
    with fleet:
        assert fleet.cli("ask", "r", "hello").stdout.strip() == "HELLO"
