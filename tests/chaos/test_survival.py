import signal
import threading

import pytest

from modelfleet.domain.errors import FleetError
from modelfleet.testing import Provider
from tests.chaos.long_job import run_long_job
from tests.support.fleet import Fleet, until
from tests.support.servers import Replicated
from tests.support.settings import one_model

POISON = """
import os, pathlib, signal, time
def answer(request):
    prompt = request["messages"][-1]["content"]
    time.sleep(0.1)
    if prompt == "poison" and not pathlib.Path("mended").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return prompt
"""
FRAGILE = """
limits = { lease = 1 }
models.m = { adapter = "python", runtime = "local", model = "poison:answer" }
routes.r = { primary = "m" }
"""


def test_a_long_job_is_started_once(tmp_path):
    run_long_job(tmp_path, seconds=12, lease=2)


def test_a_job_that_kills_its_workers_fails_alone_and_can_be_sent_again():
    fleet = Fleet(FRAGILE)
    (fleet.folder / "poison.py").write_text(POISON)
    with fleet:
        client = fleet.client()
        poison, *others = (client.submit("r", prompt) for prompt in ("poison", "a", "b", "c", "d", "e"))
        assert poison.wait(120).error.code == "worker_lost"
        assert [job.result(60).text for job in others] == list("abcde")
        shown = fleet.cli("jobs", "show", poison.id).stdout
        assert "worker_lost" in shown and "poison" in shown
        (fleet.folder / "mended").touch()
        assert client.job(fleet.cli("jobs", "retry", poison.id).stdout.split()[-1]).result(60).text == "poison"


def test_without_a_replica_no_job_is_accepted_no_permit_is_spent_and_no_answer_is_given(tmp_path):
    hold = threading.Event()
    with Provider(hold=hold) as provider, Replicated(tmp_path) as redis:
        settings = one_model(provider, runtime="cloud", model="concurrency = 1", route="retries = 0")
        with Fleet(settings, redis=redis.url) as fleet:
            client = fleet.client()
            first, second = (client.submit("r", prompt) for prompt in ("first", "second"))
            until(lambda: provider.active)
            redis.replica.process.send_signal(signal.SIGSTOP)
            hold.set()
            until(lambda: redis.master.client.xlen("mf:audit") >= 2)  # the master alone has the second permit
            with pytest.raises(FleetError, match="replica"):
                first.status()  # and the first job's answer
            with pytest.raises(FleetError, match="replica"):
                client.submit("r", "third", idempotency_key="third")
            assert len(provider.requests) == 1

            redis.replica.process.send_signal(signal.SIGCONT)
            first.result(60)
            second.result(60)
            client.submit("r", "third", idempotency_key="third").result(60)
            assert sorted(request.prompt for request in provider.requests) == ["first", "second", "third"]
