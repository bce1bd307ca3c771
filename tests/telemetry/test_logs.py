import json
import subprocess
import sys

PROGRAM = """
import asyncio, logging, sys, threading, warnings
from modelfleet.telemetry import logs, tracing

def fail():
    raise ValueError(sys.argv[1])

async def forget():
    async def failing():
        fail()
    asyncio.create_task(failing())
    await asyncio.sleep(0)

logs.configure("route")
tracing.configure("route")
assert "opentelemetry" not in sys.modules
logs.event("routed", job="j1", prompt=sys.argv[1], model={"a": sys.argv[1]})
logging.getLogger("library").error("Got %s", sys.argv[1])
logging.getLogger("library").error(f"Got {sys.argv[1]}")
warnings.warn(sys.argv[1])
asyncio.run(forget())
thread = threading.Thread(target=fail)
thread.start()
thread.join()
fail()
"""


def test_no_way_of_logging_lets_content_out():
    printed = subprocess.run([sys.executable, "-c", PROGRAM, "MARKER"], capture_output=True, text=True).stderr
    assert "MARKER" not in printed
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [line["event"] for line in lines] == ["routed", *["library"] * 4, "uncaught", "uncaught"]
    assert (lines[0]["job"], lines[0]["prompt"]) == ("j1", "<withheld>")
    assert (lines[-1]["error"], lines[-1]["frames"][-1]) == ("ValueError", "__main__:6 fail")
