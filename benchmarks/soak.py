"""Do workers' memory and Redis's keys level off? Run: python -m benchmarks.soak [JOBS]

The jobs are a mix: vetted, streamed, validated with a document, on the device, and failing. They are kept for a few
seconds instead of a day, so that the store reaches its steady state early in the run.
"""

import asyncio
import sys
import time

import aiohttp
import psutil

from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until

SETTINGS = """
limits.retention = 5

[models]
small = {{ adapter = "openai", runtime = "local", url = "{url}", model = "small", concurrency = 32 }}
big = {{ adapter = "openai", runtime = "cloud", url = "{url}", model = "big", price.request = "0.01" }}

[routes]
vetted = {{ primary = "big", secondaries = ["small"], boundary = "cloud" }}
cloud = {{ primary = "big", boundary = "cloud", budget.limit = "1000000" }}
local = {{ primary = "small", retries = 0 }}
"""
CHECKED = {"documents": [{"name": "a", "text": "1. One", "classification": "public"}], "validate": {"citations": True}}
MIX = [
    *[("vetted", {})] * 4,
    *[("cloud", {})] * 2,
    ("cloud", {"stream": True}),
    ("local", CHECKED),
    ("local", {"classification": "restricted"}),
    ("local", {"validate": {"max_chars": 1}}),
]
ROLES = ("route", "host", "cloud", "vet", "serve")
ROUNDS = 10
CALLERS = 64
GROWTH = 1.1  # the most that any figure may grow over the run's second half


async def send(fleet, numbers):
    """Half through the HTTP front, so that it is measured too."""

    async def caller(client, http):
        for number in numbers:
            route, options = MIX[number % len(MIX)]
            prompt = f"Say which number follows {number}, and nothing else."
            if number // len(MIX) % 2:
                state = (await (await client.submit(route, prompt, **options)).wait(600)).state
            else:
                own = {name: value for name, value in options.items() if name != "stream"}
                body = {"model": route, "messages": [{"role": "user", "content": prompt}], "fleet": own}
                async with http.post("/v1/chat/completions", json=body | {"stream": "stream" in options}) as reply:
                    await reply.read()
                state = "succeeded" if reply.status == 200 else "failed"
            assert state == ("failed" if number % len(MIX) == len(MIX) - 1 else "succeeded"), number

    headers = {"Authorization": f"Bearer {fleet.api_key}"}
    async with fleet.async_client() as client, aiohttp.ClientSession(fleet.url, headers=headers) as http:
        await asyncio.gather(*(caller(client, http) for _ in range(CALLERS)))


def measure(fleet, store):
    """At rest, once the round's jobs have expired: what is left then is what would pile up."""
    until(lambda: not store.keys("mf:job:*"), timeout=120, every=0.5)
    memory = {f"{role} MB": psutil.Process(fleet.pid(role)).memory_info().rss / 1e6 for role in ROLES}
    return memory | {"Redis keys": len(store.keys())}  # DBSIZE would count those that have expired


def main(jobs):
    with Provider(record=False) as provider:
        provider.model("small")
        with Fleet(SETTINGS.format(url=provider.url)) as fleet:
            store, rows, started = fleet.redis(), [], time.monotonic()
            pids = [fleet.pid(role) for role in ROLES]
            for done in range(jobs // ROUNDS, jobs + 1, jobs // ROUNDS):
                asyncio.run(send(fleet, iter(range(done - jobs // ROUNDS, done))))
                rows.append(measure(fleet, store))
                figures = ", ".join(f"{name} {value:.0f}" for name, value in rows[-1].items())
                used = (store.info("memory")["used_memory"] - store.memory_usage("mf:audit", samples=0)) / 1e6
                print(
                    f"{done} jobs, {time.monotonic() - started:.0f} s: {figures}, Redis MB but audit {used:.1f}",
                    flush=True,
                )
            assert pids == [fleet.pid(role) for role in ROLES], "a role was restarted"
    grown = [name for name, value in rows[-1].items() if value > GROWTH * rows[ROUNDS // 2 - 1][name]]
    sys.exit(f"Still growing: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
