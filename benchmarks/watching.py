"""What it costs to look at a fleet, with a short and a long backlog. Run: python -m benchmarks.watching [JOBS]"""

import asyncio
import resource
import sys
import threading

import psutil

from modelfleet.cli.output import console, table
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until
from tests.support.settings import one_model

REPEATS = 5
COMMANDS = ("--help", "status", "jobs", "jobs --state running", "jobs --route idle", "models")
PAGES = ("/metrics", "/")


async def enqueue(fleet, jobs):
    async def producer(client, numbers):
        for number in numbers:
            await client.submit("r", f"Say which number follows {number}.")

    async with fleet.async_client() as client:
        numbers = iter(range(jobs))
        await asyncio.gather(*(producer(client, numbers) for _ in range(500)))


def measure(fleet):
    """CPU milliseconds for each: of the command or the front, and of Redis, whose other work is included."""
    http, redis, front = fleet.http(), fleet.redis(), psutil.Process(fleet.pid("serve"))

    def clocks():
        used, store = resource.getrusage(resource.RUSAGE_CHILDREN), redis.info("cpu")
        own = used.ru_utime + used.ru_stime + sum(front.cpu_times()[:2])
        return own, store["used_cpu_user"] + store["used_cpu_sys"]

    def cost(look):
        look()
        before = clocks()
        for _ in range(REPEATS):
            look()
        return " + ".join(f"{(new - old) / REPEATS * 1000:.0f}" for old, new in zip(before, clocks(), strict=True))

    return [
        *(cost(lambda command=command: fleet.cli(*command.split())) for command in COMMANDS),
        *(cost(lambda page=page: http.get(page).raise_for_status()) for page in PAGES),
    ]


def main(most):
    with Provider(record=False) as provider:
        patient = 'timeouts = { first_token = 7200, total = 7200 }\n[routes.idle]\nprimary = "m"'
        with Fleet(one_model(provider, route=patient)) as fleet:
            provider.default.hold = threading.Event()
            redis, columns = fleet.redis(), []
            for more in (100, most - 100):
                asyncio.run(enqueue(fleet, more))
                until(lambda: not redis.exists("mf:lane:route|intake"), timeout=3600, every=1)
                columns.append(measure(fleet))
            print(f"Redis holds {redis.info('memory')['used_memory_human']}")
    rows = zip((*COMMANDS, *PAGES), *columns, strict=True)
    console.print(table(("CPU ms: its own + Redis's", "100 queued", f"{most:,} queued"), rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500_000)
