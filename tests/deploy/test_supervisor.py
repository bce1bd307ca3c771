import signal
import time

import pytest

from modelfleet.workers.processes import beat
from modelfleet.workers.supervisor import Child, Supervisor

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def supervised():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    said = []
    supervisor = Supervisor(said.append)
    yield supervisor, said
    supervisor.stop(list(supervisor.children), grace=0)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def beating():
    while True:
        beat()
        time.sleep(0.02)


def test_a_child_that_lives_without_beating_is_replaced(supervised, tmp_path):
    supervisor, said = supervised
    supervisor.add(Child("sound", beating, heartbeat=tmp_path / "sound", patience=2))
    supervisor.add(Child("wedged", signal.pause, heartbeat=tmp_path / "wedged", patience=2))
    while sum("Started wedged" in line for line in said) < 2:
        supervisor.tend(0.1)
    assert sum("sound" in line for line in said) == 1


def test_a_crash_loop_slows_down(supervised):
    supervisor, said = supervised
    supervisor.add(child := Child("brief", lambda: None))
    while sum("ended" in line for line in said) < 3:
        supervisor.tend(0.05)
    assert child.pause > 1
