"""Which workers are alive."""

from msgspec import Struct, json

from modelfleet.config.settings import Settings
from modelfleet.store import keys
from modelfleet.store.connection import Store
from modelfleet.store.settings import WRITE

_FORGOTTEN_AFTER = 3600  # seconds


class Report(Struct, frozen=True, omit_defaults=True):
    worker: str  # its Celery node name
    role: str
    host: str
    pid: int
    expires: float
    clock: float  # how far its own clock is ahead of the store's, in seconds
    settings: str  # the version that it has acted on
    checked: bool  # it has looked at its models, whatever it found


async def announce(store: Store, report: Report) -> None:
    await store.run(WRITE, "HSET", keys.PRESENCE, report.worker, json.encode(report))


async def arrive(store: Store) -> None:
    await store.run(WRITE, "INCR", keys.ARRIVALS)


async def leave(store: Store, worker: str) -> None:
    await store.call("HDEL", keys.PRESENCE, worker)


async def reports(store: Store) -> list[Report]:
    """Those that have not expired."""
    found = [json.decode(report, type=Report) for report in await store.call("HVALS", keys.PRESENCE)]
    now = store.now()
    if gone := [report.worker for report in found if report.expires + _FORGOTTEN_AFTER < now]:
        await store.call("HDEL", keys.PRESENCE, *gone)
    return sorted((report for report in found if report.expires > now), key=lambda report: report.worker)


def needed_roles(settings: Settings) -> set[str]:
    """Those without which some job cannot be served."""
    return {"route", *("cloud" if model.cloud else "host" for model in settings.models.values())}


async def missing_roles(store: Store, settings: Settings) -> set[str]:
    """Those that are needed, and in which no worker has checked its models."""
    return needed_roles(settings) - {report.role for report in await reports(store) if report.checked}
