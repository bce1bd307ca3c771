"""`analyse`: many triggers become one run over all the evidence so far. One vet worker leads, and others stand by."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from modelfleet.client import AsyncClient
from modelfleet.registry import catalogue
from modelfleet.store import vetting_queues
from modelfleet.store.feeds import wake
from modelfleet.store.vetting_queues import Trigger
from modelfleet.store.vetting_state import Lease
from modelfleet.tasks.vetter import Vetter

_PATIENCE = 3  # windows, after which an analysis runs although triggers keep coming
_LONGEST_NAP = 0.2  # seconds, so that one route's long window does not hold up another's


def due(trigger: Trigger, window: float) -> float:
    return min(trigger.last + window, trigger.first + _PATIENCE * window)


class Analyst:
    def __init__(self, client: AsyncClient) -> None:
        self._client, self._store = client, client.store
        self._lease = Lease(client.store)
        self._vetters: dict[str, Vetter] = {}
        self._resigned = False

    async def lead(self) -> bool:
        """Call every second. Keeps the lease, and each route in step with its settings, models and controls."""
        client, settings = self._client, self._client.published.current
        vetted = [name for name, route in settings.routes.items() if route.vetted and not self._resigned]
        held, unbroken = await self._lease.renew(settings.limits.lease) if vetted else (False, False)
        for name, vetter in list(self._vetters.items()):
            if not unbroken or vetter.broken or name not in vetted:
                self._vetters.pop(name).close()
        if not held:
            return False
        models = await catalogue.load(self._store, settings, client.secrets, self._store.now())
        for name in vetted:
            vetter = self._vetters.get(name) or await Vetter.load(client, self._lease, settings, name)
            with _closing_on_error(vetter):
                await vetter.follow(settings, models)
            if name not in self._vetters:
                self._vetters[name] = vetter
                vetter.resume()
                await vetting_queues.add_batch(self._store, name, {}, at=self._store.now(), span=None)
        for name in (waiting := await vetting_queues.triggers(self._store)).keys() - vetted:
            await vetting_queues.drop(self._store, name)
        if waiting:  # in case its message went missing
            await wake(self._store, "analyse")
        return True

    async def analyse(self) -> None:
        """Runs what is due, and waits for what soon will be."""
        while not self._resigned:
            routes, waiting = self._client.published.current.routes, await vetting_queues.triggers(self._store)
            times = {
                name: due(trigger, routes[name].vetting.analyse_window) - self._store.now()
                for name, trigger in waiting.items()
                if name in routes and name in self._vetters and not self._vetters[name].broken
            }
            if not times:
                return None
            if ready := [self._vetters[name] for name, wait in times.items() if wait <= 0.001]:
                await asyncio.gather(*map(_analyse, ready))
                return await wake(self._store, "analyse") if len(ready) < len(times) else None
            await asyncio.sleep(min(*times.values(), _LONGEST_NAP))
        return None

    async def resign(self) -> None:
        self._resigned = True
        for vetter in self._vetters.values():
            vetter.close()
        await self._lease.release()


async def _analyse(vetter: Vetter) -> None:
    with _closing_on_error(vetter):
        await vetter.analyse()


@contextmanager
def _closing_on_error(vetter: Vetter) -> Iterator[None]:
    try:
        yield
    except BaseException:
        vetter.close()
        raise
