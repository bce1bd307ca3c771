"""The Celery app. Its tasks are coroutines, which Celery runs as it would a function: each in a greenlet."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from celery import Celery
from celery.concurrency.solo import TaskPool as InlinePool
from greenlet import getcurrent

from modelfleet.domain.errors import FleetError
from modelfleet.store.address import Address
from modelfleet.store.connection import is_outage
from modelfleet.telemetry import logs

if TYPE_CHECKING:
    from modelfleet.workers.worker import Worker

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, None]])

app = Celery("modelfleet", set_as_current=False, fixups=[])
current_worker: ContextVar["Worker"] = ContextVar("current_worker")


class Pool(InlinePool):
    """A task runs where its consumer calls it, since the consumer has already given it a greenlet and a slot."""

    slots = 0

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "max-concurrency": self.slots}  # type: ignore[misc]


class TaskFailed(Exception):
    """Holds a code only, since Celery shows an exception's text in events, logs and spans."""


def configure(address: Address) -> Celery:
    settings = address.celery_settings()
    # Leases and the sweep recover lost messages, so Celery need not keep track of them.
    settings["broker_transport_options"] |= {"ack_emulation": False}
    app.conf.update(
        settings,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_ignore_result=True,
        worker_disable_rate_limits=True,
        worker_hijack_root_logger=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def task(name: str) -> Callable[[F], F]:
    """Register `async def f(worker, *ids)` as the Celery task `modelfleet.NAME`."""

    def register(function: F) -> F:
        @app.task(name=f"modelfleet.{name}", shared=False, typing=False)
        def run(*ids: str) -> None:
            worker = current_worker.get()
            if code := _wait(worker.start(_guarded(name, function(worker, *ids)))):
                raise TaskFailed(code)

        return function

    return register


async def _guarded(name: str, work: Awaitable[None]) -> str | None:
    try:
        await work
    except Exception as error:
        if not is_outage(error):
            logs.failure("task_failed", error, task=name)
        return error.code if isinstance(error, FleetError) else "internal_error"
    return None


def _wait(running: asyncio.Task[str | None]) -> str | None:
    """Give the thread back to the event loop until a coroutine has ended. A cancelled one has not failed."""
    here = getcurrent()
    running.add_done_callback(here.switch)
    assert here.parent is not None
    here.parent.switch()
    return None if running.cancelled() else running.result()
