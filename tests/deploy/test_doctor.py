import json
import shutil
import tomllib

import pytest
from click.testing import CliRunner

from modelfleet.cli.checkup.workers import check_clocks, check_placement
from modelfleet.cli.main import main
from modelfleet.config.settings import Settings
from modelfleet.config.site import Site
from modelfleet.store.presence import Report
from modelfleet.store.secrets import Secrets
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until
from tests.support.servers import Server, free_port
from tests.support.settings import one_model

LISTED = """
[models.big]
adapter = "openai"
runtime = "cloud"
url = "https://api.openai.com/v1"
model = "gpt-4o"
api_key_env = "NO_SUCH_VARIABLE"
price = { input = "0.25", output = "10.00" }
"""


def doctor(site):
    """The findings that are not fine, by area."""
    done = CliRunner().invoke(main, ["doctor", "--json"], env=site.environment, catch_exceptions=False)
    found = [finding for finding in json.loads(done.stdout) if finding["level"] != "ok"]
    assert done.exit_code == any(finding["level"] == "fault" for finding in found)
    assert all(finding["fix"] for finding in found)
    return {f["area"]: " ".join(f"{g['text']}. {g['fix']}" for g in found if g["area"] == f["area"]) for f in found}


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def fleet(provider, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("redis")) as server, Fleet(one_model(provider), redis=server.url) as fleet:
        fleet.client().submit("r", "Hello").result(60)
        yield fleet


def test_a_sound_fleet_has_no_finding(fleet):
    assert doctor(fleet.site) == {}
    assert "syncs every write" in fleet.cli("doctor").stdout


@pytest.mark.parametrize(
    ("name", "bad", "good"), [("appendfsync", "everysec", "always"), ("maxmemory-policy", "allkeys-lru", "noeviction")]
)
def test_a_redis_that_can_lose_jobs(fleet, name, bad, good):
    fleet.redis().config_set(name, bad)
    found = doctor(fleet.site)
    fleet.redis().config_set(name, good)
    assert f"CONFIG SET {name} {good}" in found["redis"]


def test_another_fleets_keys_and_open_files(fleet, tmp_path):
    other = Site(fleet.site.config, tmp_path, fleet.site.redis)
    assert "holds no role's keys" in doctor(other)["keys"]
    Secrets.ensure(other)
    assert "another fleet's keys" in doctor(other)["keys"]
    shutil.copytree(fleet.site.data / "secrets", tmp_path / "secrets", dirs_exist_ok=True)
    (tmp_path / "secrets" / "content").chmod(0o644)
    assert "chmod" in doctor(other)["keys"]


def test_a_bad_or_different_file(fleet, tmp_path):
    other = Site(tmp_path / "fleet.toml", fleet.site.data, fleet.site.redis)
    assert doctor(other) == {}
    other.config.write_text(fleet.site.config.read_text() + "retries = 1")
    assert "other settings" in doctor(other)["config"]
    other.config.write_text(fleet.site.config.read_text() + "retrys = 1")
    assert "Did you mean 'retries'?" in doctor(other)["config"]


def test_a_runtime_that_its_worker_cannot_reach(fleet, provider):
    provider.up = False
    assert "Start its server" in until(lambda: doctor(fleet.site).get("runtimes"), every=0.5)
    provider.up = True


def test_before_the_first_start(tmp_path):
    site = Site(tmp_path / "fleet.toml", tmp_path / "data", None)
    down = (
        f'[models.near]\nadapter = "ollama"\nruntime = "local"\nurl = "http://127.0.0.1:{free_port()}"\nmodel = "x"\n'
    )
    site.config.write_text(f'{LISTED}{down}[routes.r]\nprimary = "near"')
    found = doctor(site)
    assert found.keys() == {"redis", "runtimes", "prices"}
    assert "NO_SUCH_VARIABLE" in found["runtimes"] and "runtime_unreachable" in found["runtimes"]
    assert "overspent" in found["prices"] and 'input = "2.5"' in found["prices"]
    assert not site.data.exists()


def test_a_redis_out_of_reach(tmp_path):
    found = doctor(Site(tmp_path / "fleet.toml", tmp_path, f"redis://:hush@127.0.0.1:{free_port()}"))
    assert "Cannot use Redis" in found["redis"] and "hush" not in found["redis"]


def test_a_model_that_is_kept_to_a_misspelt_host(provider):
    settings = Settings.model_validate(tomllib.loads(one_model(provider, model='hosts = ["GPU-1"]')))
    report = Report(worker="w", role="host", host="gpu-1", pid=1, expires=0, clock=0, settings="", checked=True)
    (finding,) = check_placement(settings, [report])
    assert (finding.level, finding.fix.endswith("Did you mean 'gpu-1'?")) == ("fault", True)


def test_a_skewed_clock():
    report = Report(worker="w", role="host", host="gpu-1", pid=1, expires=0, clock=-90, settings="", checked=True)
    assert [finding.text for finding in check_clocks(0.1, [report])] == [
        "The clock of host on gpu-1 is 90 s behind Redis's"
    ]
