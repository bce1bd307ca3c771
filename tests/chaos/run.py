"""A chaos run: one wave of jobs for each fault, which strikes while that wave is under way.

The seed fixes the jobs, the order of the faults and the point in each wave. `make chaos` is the long one.
"""

import argparse
import asyncio
import json
import math
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import httpx

from modelfleet.store import keys
from modelfleet.testing import Provider
from tests.chaos import faults, invariants, traffic
from tests.chaos.long_job import run_long_job
from tests.support.fleet import Fleet
from tests.support.proxy import Proxy
from tests.support.servers import Replicated, Server
from tests.support.waiting import eventually

WAVE = 560
RESUME_WITHIN = 10  # seconds from a worker's death


class Arena:
    """A fleet that reaches its providers through a proxy, and its Redis through another or through Sentinel."""

    def __init__(self, stack, folder, *, seed, lease, budget, sentinel):
        self.chance, self.lease = random.Random(seed), lease
        self.provider = stack.enter_context(Provider())
        traffic.script(self.provider, seed)
        self.to_provider = stack.enter_context(Proxy(self.provider.port))
        if sentinel:
            self.replicated = stack.enter_context(Replicated(folder))
            url = self.replicated.url
        else:
            self.server = stack.enter_context(Server(folder / "redis"))
            self.to_redis = stack.enter_context(Proxy(self.server.port))
            url = self.server.url.replace(f":{self.server.port}/", f":{self.to_redis.port}/")
        settings = traffic.settings(f"http://127.0.0.1:{self.to_provider.port}", lease=lease, budget=budget)
        self.fleet = stack.enter_context(Fleet(settings, redis=url))

    def reports(self):
        return [json.loads(report) for report in self.server.client.hvals(keys.PRESENCE)]


def schedule(seed, rounds, sentinel):
    """Names and faults. Skewed workers come last and stay, since they would stand in for those that are killed."""
    chance = random.Random(seed)
    known = list((faults.SENTINEL if sentinel else faults.ONE_REDIS).items())
    shuffled = [fault for _ in range(rounds) for fault in chance.sample(known, len(known))]
    return shuffled if sentinel else [*shuffled, ("skew clocks", faults.skew_clocks), ("run on skewed", lambda _: None)]


async def run(folder, plan, *, seed, lease, sentinel=False):
    """Raises AssertionError if a promise was broken. Returns the jobs, and the seconds that each recovery took."""
    budget = str(Decimal(traffic.PRICE) * (len(plan) * WAVE // 10))  # runs out about two thirds of the way
    recoveries = defaultdict(list)
    with ExitStack() as stack:
        arena = Arena(stack, folder, seed=seed, lease=lease, budget=budget, sentinel=sentinel)
        login = {"Authorization": f"Bearer {arena.fleet.api_key}"}
        http = httpx.AsyncClient(base_url=arena.fleet.url, headers=login, trust_env=False, timeout=15)
        async with arena.fleet.async_client() as client, http:
            producers = traffic.Traffic(client, http, seed)
            for name, fault in plan:
                recoveries[name].append(await _strike(arena, producers, name, fault))
                print(f"{name:30} all {WAVE} jobs had ended {recoveries[name][-1]:5.1f} s later", file=sys.stderr)
            await producers.persist(invariants.check, client, producers.sent, arena.provider, budget)
    return producers.sent, recoveries


async def _strike(arena, producers, name, fault):
    moment = len(arena.provider.requests) + WAVE * arena.chance.uniform(0.05, 0.4)
    wave = asyncio.create_task(producers.wave(WAVE, name))
    await eventually(lambda: wave.done() or len(arena.provider.requests) >= moment, every=0.002)
    # On a thread that outlives the call, as the processes that a fault starts die with their thread.
    await asyncio.to_thread(fault, arena)
    struck = time.monotonic()
    await asyncio.wait([wave], timeout=120)
    assert wave.done(), f"after {name!r}, stuck: {[job for job in producers.sent if not job.result][:5]}"
    await wave
    return time.monotonic() - struck


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--long-job", type=float, default=600, metavar="SECONDS", help="0 leaves it out")
    options = parser.parse_args()
    rounds = math.ceil(options.jobs / WAVE / (len(faults.ONE_REDIS) + len(faults.SENTINEL)))
    print(f"Seed {options.seed}, {rounds} rounds, default leases")
    slowest, endings = {}, Counter()
    for sentinel in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            plan = schedule(options.seed, rounds, sentinel)
            sent, recoveries = asyncio.run(run(Path(folder), plan, seed=options.seed, lease=5, sentinel=sentinel))
        slowest |= {name: max(seconds) for name, seconds in recoveries.items()}
        endings.update(job.result.error.code if job.result.error else job.result.state for job in sent)
    print(f"\nEvery promise held over {endings.total()} jobs: {dict(endings)}\nSlowest recoveries:")
    for name, seconds in sorted(slowest.items()):
        print(f"{name:30} {seconds:5.1f} s")
    if options.long_job:
        with tempfile.TemporaryDirectory() as folder:
            run_long_job(Path(folder), seconds=options.long_job, lease=5)
        print(f"A local and a cloud job of {options.long_job:g} s were each started once")
    if late := [name for name in faults.DEATHS if slowest[name] > RESUME_WITHIN]:
        sys.exit(f"Work took more than {RESUME_WITHIN} s to resume after: {', '.join(late)}")


if __name__ == "__main__":
    main()
