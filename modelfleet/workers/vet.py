"""The vet role."""

from modelfleet.workers.worker import Worker


async def run(worker: Worker) -> None:
    worker.checked = True
