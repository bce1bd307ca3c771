"""A worker whose keys do not fit must take no job, since it could only fail it."""

import pytest

from modelfleet.testing import Provider
from tests.support.commands import run
from tests.support.fleet import Fleet, until
from tests.support.servers import Server, free_port
from tests.support.settings import one_model


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("redis"))
    with Provider() as provider, server, Fleet(one_model(provider), redis=server.url) as fleet:
        run(fleet.site, "keys", "init", "--data", fleet.folder / "other")
        yield fleet


@pytest.mark.parametrize("command", ["worker route", "worker host", "worker cloud"])
def test_another_fleets_keys_are_refused(fleet, command):
    done = fleet.cli(*command.split(), "--data", "other", check=False)
    assert (done.returncode, "holds another fleet's keys" in done.stderr) == (1, True)


def test_up_refuses_them_before_it_starts_anything(fleet):
    done = fleet.cli("up", "--port", free_port(), "--data", "other", check=False)
    assert (done.stdout, "holds another fleet's keys" in done.stderr) == ("", True)


def test_a_host_that_misses_a_rotation_leaves_and_the_others_serve(fleet):
    run(fleet.site, "keys", "enrol", "forgotten", fleet.folder / "forgotten")
    host = fleet.spawn("worker", "host", "--data", "forgotten")
    until(lambda: '"host": "forgotten", "exclusion": null' in fleet.logs())
    run(fleet.site, "keys", "rotate")
    assert host.wait(60) == 1
    assert "lacks version 2 of the 'content' key" in fleet.logs()
    assert "Starting it again" not in fleet.logs()
    assert {result.state for result in fleet.client().map("r", ["Hello"] * 20)} == {"succeeded"}
