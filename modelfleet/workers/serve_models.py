"""The host and cloud roles: offer what can run here, and carry out its attempts."""

import asyncio
from contextlib import suppress
from functools import cache

from modelfleet.domain.errors import FleetError
from modelfleet.routing.admission import outage
from modelfleet.store.record import desk_of
from modelfleet.tasks.attempt import Attempts
from modelfleet.tasks.outlook import queue_of
from modelfleet.workers.consumer import current_slot
from modelfleet.workers.offers import Offers
from modelfleet.workers.worker import Worker, task

_RENEW_EVERY = 0.25  # seconds, and so how soon a cancelled call stops


@cache
def _offers_of(worker: Worker) -> Offers:
    return Offers(worker, "cloud" if worker.role == "cloud" else "local")


@cache
def _attempts_of(worker: Worker) -> Attempts:
    return Attempts(worker.store, worker.secrets, worker.published, worker.live, _offers_of(worker), worker.connection)


@task("attempt")
async def attempt(worker: Worker, attempt_id: str) -> None:
    slot = current_slot.get()
    await _attempts_of(worker).run(attempt_id, slot.delivery, slot.free)


async def run(worker: Worker) -> None:
    offers, cloud = _offers_of(worker), worker.role == "cloud"
    consumed: set[str] = set()
    checking = asyncio.Lock()

    async def follow_offers() -> None:
        async with checking:
            if worker.stopping.is_set():
                return
            wanted: dict[str, tuple[int, str | None]] = {}
            for name, offer in (await offers.check()).items():
                shared, own = queue_of(name, cloud=cloud), queue_of(name, cloud=cloud, host=worker.host)
                if not outage(offer, on_trial=True):
                    wanted[own] = offer.slots, None if cloud or outage(offer, on_trial=False) else shared
            for queue in consumed | wanted.keys():
                slots, then = wanted.get(queue, (0, None))
                worker.consume(queue, slots, then=then, backlog=None if cloud else _attempts_of(worker))
            consumed.update(wanted)
            if not worker.checked:
                await worker.arrive()

    worker.every(1, follow_offers)
    worker.every(_RENEW_EVERY, _attempts_of(worker).renew)
    if not cloud and worker.secrets.device:
        worker.consume(desk_of(worker.host), 1)
    await worker.stopping.wait()
    async with checking:
        with suppress(FleetError):
            await offers.close()
