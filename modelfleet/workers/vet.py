"""The vet role: collects samples and analyses them."""

from contextlib import suppress
from functools import cache

from modelfleet.domain.errors import FleetError
from modelfleet.tasks.analyse import Analyst
from modelfleet.tasks.collect import collect
from modelfleet.workers.worker import Worker, task


@cache
def _analyst(worker: Worker) -> Analyst:
    return Analyst(worker.client)


@task("collect")
async def collect_task(worker: Worker) -> None:
    await collect(worker.store, worker.secrets, worker.settings)


@task("analyse")
async def analyse_task(worker: Worker) -> None:
    await _analyst(worker).analyse()


async def run(worker: Worker) -> None:
    async def lead() -> None:
        worker.consume("analyse", int(await _analyst(worker).lead()))

    worker.every(0.5, lead)
    worker.consume("collect", 1)
    worker.checked = True
    await worker.announce()
    await worker.stopping.wait()
    with suppress(FleetError):  # the lease runs out by itself
        await _analyst(worker).resign()
