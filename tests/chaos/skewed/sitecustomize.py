"""Python runs this at start-up when its folder is on PYTHONPATH. It moves the process's wall clock."""

import os
import time

import time_machine

time_machine.travel(time.time() + float(os.environ["SKEW_SECONDS"]), tick=True).start()
