"""What a job costs Redis, and so where one Redis runs out. Run as `python -m benchmarks.store`."""

import time

import click

from modelfleet.cli.output import console, table
from modelfleet.testing import Provider
from tests.support.fleet import Fleet
from tests.support.settings import one_model


def measure(fleet: Fleet, words: int, jobs: int) -> tuple[str, ...]:
    redis, client = fleet.redis(), fleet.client()
    before = redis.info()
    started = time.monotonic()
    for result in client.map("r", (f"{number} " + "word " * words for number in range(jobs))):
        result.answer()
    wall, after = time.monotonic() - started, redis.info()

    def grown(*names: str) -> float:
        return sum(after[name] - before[name] for name in names) / jobs

    cpu = grown("used_cpu_user_main_thread", "used_cpu_sys_main_thread")
    memory = grown("used_memory") / 1000
    return f"{words:,}", f"{cpu * 1e3:.2f}", f"{1 / cpu:,.0f}", f"{memory:.1f}", f"{jobs / wall:,.0f}"


@click.command(help=__doc__)
@click.option("--jobs", default=10_000, show_default=True)
def main(jobs: int) -> None:
    rows = []
    for words in (100, 2000):
        with Provider(record=False, reply="word " * 100) as provider:
            settings = one_model(provider, runtime="cloud", route='budget = { limit = "1000000" }')
            with Fleet(settings) as fleet:
                rows.append(measure(fleet, words, jobs))
    columns = ("Prompt, words", "Redis CPU per job, ms", "Jobs/s at one full core", "kB per ended job", "Jobs/s here")
    console.print(table(columns, rows))


main()
