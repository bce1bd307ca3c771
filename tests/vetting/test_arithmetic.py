import re
import subprocess
import sys
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor

from tests.support.fleet import ROOT


def last_hundred(*arguments):
    """What each of the example's last 100 jobs cost, and which models served how many."""
    command = [sys.executable, "-m", "examples.arithmetic", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    cost, served = re.findall(r"(\S+) +USD each, served by (.*)", done.stdout)[-1]
    return cost, literal_eval(served)


def test_every_operation_moves_over_unless_its_secondary_is_wrong():
    with ThreadPoolExecutor() as pool:
        sound, faulty = pool.submit(last_hundred), pool.submit(last_hundred, "--faulty")
    cost, served = sound.result()
    assert (cost, list(served)) == ("0.01", ["add", "divide", "multiply", "subtract"])
    cost, served = faulty.result()
    assert list(served) == ["divide", "multiply", "primary", "subtract"]
    assert round(float(cost) * 10_000) == 100 + served["primary"] < 140
