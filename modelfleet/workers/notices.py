"""The route role's second duty: notices to backends."""

from functools import cache

from modelfleet.tasks.notify import Notifier
from modelfleet.workers.worker import Worker, task

_SLOTS = 8  # so that a backend that is slow to answer does not hold up the others


@cache
def _notifier(worker: Worker) -> Notifier:
    return Notifier(worker.client)


@task("notify")
async def notify(worker: Worker) -> None:
    await _notifier(worker).deliver_due()


def start(worker: Worker) -> None:
    worker.consume("notify", _SLOTS)
