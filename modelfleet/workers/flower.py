"""Flower, with the fleet's backlog on its broker page."""

import asyncio
import os
import signal
from collections import Counter
from typing import Any

from flower.app import Flower
from flower.command import apply_env_options, extract_settings
from flower.urls import settings as flower_settings
from flower.views import BaseHandler
from tornado.ioloop import PeriodicCallback
from tornado.options import options

from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.store import activity, backlog, feeds
from modelfleet.store.address import Address
from modelfleet.store.connection import Store
from modelfleet.store.record import FLEET_DESK
from modelfleet.workers.app import configure

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_INSPECT_EVERY = 10_000  # ms; Flower itself would never notice a worker's new queues


class _Broker:
    """Flower's own would miss the queues that no worker consumes, and the jobs that the router has yet to publish."""

    def __init__(self, site: Site, workers: dict[str, Any]) -> None:
        self._fleet = AsyncClient.at(site)
        self._workers = workers

    async def queues(self, consumed: list[str]) -> list[Json]:
        store, settings = self._fleet.store, await self._fleet.settings()
        waiting = Counter[str]()
        for entry in await backlog.waiting(store, settings):
            waiting[entry.queue] += entry.jobs
        load = await activity.load(store)
        known = [FLEET_DESK, *feeds.FEEDS, *(backlog.queue_of(settings, model) for model in settings.models)]
        names = sorted({*consumed, *known, *waiting, *load} - {"celery"})
        published = await backlog.messages(store, names)
        consumers = Counter(q["name"] for worker in self._workers.values() for q in worker.get("active_queues") or ())
        return [
            {
                "name": name,
                "messages": waiting[name] + max(published[name], load.get(name, 0)),
                "messages_ready": waiting[name] + published[name],
                "messages_unacknowledged": max(0, load.get(name, 0) - published[name]),
                "consumers": consumers[name],
            }
            for name in names
        ]


def start(site: Site, host: str, port: int) -> tuple[Flower, int]:
    """Listens, and returns the port. `Flower.start` then serves until Ctrl-C or SIGTERM."""
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    options.max_tasks, options.purge_offline_workers = 10_000, 600
    # With no login, any page in a local browser could have workers shut down.
    guarded = bool(os.environ.get("FLOWER_BASIC_AUTH") or os.environ.get("FLOWER_AUTH"))
    options.read_only = not guarded
    apply_env_options()
    options.address, options.port = host, port
    if host not in _LOOPBACK and not guarded:
        raise FleetError("invalid_config", "To serve beyond loopback, set FLOWER_BASIC_AUTH=USER:PASSWORD.")
    extract_settings()
    address = loop.run_until_complete(_checked_address(site))
    flower = Flower(capp=configure(address), options=options, **flower_settings)
    broker = _Broker(site, flower.workers)
    BaseHandler.get_broker = lambda _: broker
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise FleetError("invalid_config", f"Cannot listen on {host}:{port} ({error.strerror}). Pass --port.") from None
    PeriodicCallback(flower.update_workers, _INSPECT_EVERY).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, flower.stop)
    return flower, port


async def _checked_address(site: Site) -> Address:
    async with await Store.open(site) as store:
        return store.address
