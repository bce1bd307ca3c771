"""A large batch through a real fleet that is restarted half way: python -m benchmarks.batches [--lines 50000]

For `modelfleet run` and for `/v1/batches`, prints the time taken, the peak memory of the process that drives the batch,
and how many lines the provider was sent more than once. The provider answers at once, so these are transport figures.
"""

import argparse
import io
import time
from collections import Counter
from contextlib import redirect_stdout, suppress

import openai
import psutil

from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until
from tests.support.requests import batch_line, outputs_in, start_batch

CONFIG = """
[models.big]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "big"
price = {{ input = "2.50", output = "10.00" }}

[routes.bulk]
primary = "big"
boundary = "cloud"
"""


class Run:
    def __init__(self, fleet, lines):
        self.fleet, self.target = fleet, fleet.folder / "out.jsonl"
        (fleet.folder / "in.jsonl").write_text("".join(lines))
        self.resume()

    def resume(self):
        self.process = self.fleet.spawn("run", "in.jsonl", "-o", self.target)

    def pid(self):
        return self.process.pid

    def output(self):
        return self.process.poll() is not None and self.target.read_text()


class OverHttp:
    def __init__(self, fleet, lines):
        self.fleet, self.client = fleet, openai.OpenAI(base_url=f"{fleet.url}/v1", api_key=fleet.api_key)
        self.batch = start_batch(self.client, lines).id

    def resume(self):
        """The front does."""

    def pid(self):
        return self.fleet.pid("serve")

    def output(self):
        file = self.client.batches.retrieve(self.batch).output_file_id
        return file and self.client.files.content(file).text


def measure(driver, count, kill):
    calls, peak = Counter(), 0

    def answer(request):
        calls[request.prompt] += 1
        return "An answer of a few words."

    def watch(condition):
        def look():
            nonlocal peak
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, psutil.Process(batch.pid()).memory_info().rss)
            return condition()

        return until(look, timeout=3600, every=0.2)

    lines = [batch_line(f"line-{number}", "bulk", f"{number} " + "word " * 100) for number in range(count)]
    with Provider(record=False, reply=answer) as provider, Fleet(CONFIG.format(url=provider.url)) as fleet:
        started = time.monotonic()
        batch = driver(fleet, lines)
        watch(lambda: len(calls) >= count // 2)
        if not kill:
            fleet.stop()
        fleet.kill_all()
        fleet.start()
        batch.resume()
        text = watch(batch.output)
        seconds = time.monotonic() - started
    answered = sum(not line["error"] for line in outputs_in(text).values())
    repeated = sum(times > 1 for times in calls.values())
    return f"{answered:,} of {count:,} answered in {seconds:.0f} s, peak {peak / 2**20:.0f} MiB, {repeated} sent twice"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=50_000)
    parser.add_argument("--kill", action="store_true", help="SIGKILL everything, where the default lets calls end")
    options = parser.parse_args()
    for name, driver in (("modelfleet run", Run), ("/v1/batches", OverHttp)):
        with redirect_stdout(io.StringIO()):  # the fleet prints its logs
            figures = measure(driver, options.lines, options.kill)
        print(f"{name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
