import os
import re
import subprocess

import psutil

from tests.support.fleet import COMMAND, ROOT, running, until
from tests.support.servers import free_port


def test_real_models_move_one_kind_and_keep_the_other(tmp_path):
    elsewhere = {"MODELFLEET_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}  # which the demo must leave alone
    env = os.environ | elsewhere | {"PYTHONPATH": str(ROOT), "COLUMNS": "120"}
    command = [*COMMAND, "demo", "--jobs", "60", "--seed", "1"]
    with psutil.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as demo:
        output, started = "", set()
        for line in demo.stdout:
            output += line
            started.update(demo.children(recursive=True))
    assert demo.returncode == 0
    assert re.search(r"Jobs served by small +[1-9]\d* \(\d+ right\) +0 *\n", output), output
    assert re.search(r"Moved after +\d+ jobs +never", output), output
    until(lambda: not any(map(running, started)))
    assert not list((tmp_path / ".modelfleet").iterdir())
