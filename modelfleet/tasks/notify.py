"""Telling backends that their jobs have ended: at least once, until the job expires, and never with content."""

import asyncio
import base64
import hmac
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import TYPE_CHECKING

from celery import Celery
from msgspec import json

from modelfleet.client import AsyncClient
from modelfleet.config.notices import Notice
from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import format_money
from modelfleet.store import notices
from modelfleet.store.feeds import Feed
from modelfleet.store.record import Standing
from modelfleet.telemetry import logs, tracing

if TYPE_CHECKING:
    import httpx

_AT_ONCE = 64
_TIMEOUT = 10.0  # seconds
_LEASE = 15.0
_LONGEST_WAIT = 600.0


class Notifier:
    def __init__(self, fleet: AsyncClient) -> None:
        self._fleet = fleet
        self._feed = Feed(fleet.store, "notify")
        # Its own, so that a broker that is down cannot take the threads that routing needs.
        self._threads = ThreadPoolExecutor(4)

    async def deliver_due(self) -> None:
        while due := await notices.take(self._fleet.store, _AT_ONCE, _LEASE):
            await asyncio.gather(*map(self._deliver, due))

    async def _deliver(self, job_id: str) -> None:
        try:
            record = await self._fleet.job(job_id).record()
        except FleetError as error:
            if error.code != "not_found":
                raise
            logs.warning("notice_dropped", job=job_id)
            return await self._feed.done([job_id])
        name = record.job.notify or ""
        try:
            with tracing.span("notify", parent=record.job.trace, job=job_id):
                async with asyncio.timeout(_TIMEOUT):
                    await self._send(name, record.standing)
        except Exception as error:
            code = error.code if isinstance(error, FleetError) else type(error).__name__
            logs.warning("notice_failed", job=job_id, target=name, code=code)
            # Waiting as long again as it has already taken doubles the wait, with no count to keep.
            now = self._fleet.store.now()
            wait = min(max(now - (record.standing.ended or 0) / 1000, 1), _LONGEST_WAIT)
            return await self._feed.put_off(job_id, now + wait)
        return await self._feed.done([job_id])

    async def _send(self, name: str, job: Standing) -> None:
        notice = self._fleet.published.current.notices.get(name)
        if notice is None:
            raise FleetError("notice_unknown", "The notice has left fleet.toml.")
        if notice.url:
            await self._post(notice.url, _variable(notice.secret_env), job)
        else:
            await asyncio.get_running_loop().run_in_executor(self._threads, _send_task, notice, job.id)

    async def _post(self, url: str, secret: str, job: Standing) -> None:
        """As the Standard Webhooks specification has it."""
        data = {"id": job.id, "state": job.state, "route": job.route, "model": job.model, "error": job.code}
        body = json.encode({"type": "job.ended", "data": data | {"cost": format_money(int(job.cost))}})
        # A job that is sent again ends a second time.
        event, sent = f"{job.id}-{job.ended}", str(int(time.time()))
        key = base64.b64decode(f"{secret[6:]}==") if secret.startswith("whsec_") else secret.encode()
        signature = base64.b64encode(hmac.digest(key, f"{event}.{sent}.".encode() + body, "sha256")).decode()
        headers = {"webhook-id": event, "webhook-timestamp": sent, "webhook-signature": f"v1,{signature}"}
        async with self._http.stream("POST", url, content=body, headers=headers) as reply:
            if not reply.is_success:
                raise FleetError(f"status_{reply.status_code}", "The backend did not accept the notice.")

    @cached_property
    def _http(self) -> "httpx.AsyncClient":
        import httpx

        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.AsyncClient(headers={"content-type": "application/json"}, timeout=None, limits=limits)


def _send_task(notice: Notice, job: str) -> None:
    app = _backend(_variable(notice.broker_env or ""))
    app.send_task(notice.task or "", args=[job], queue=notice.queue, retry=False)


@cache
def _backend(broker: str) -> Celery:
    app = Celery(broker=broker, set_as_current=False, fixups=[])
    app.conf.broker_transport_options = {"max_retries": 0, "socket_timeout": 5, "socket_connect_timeout": 2}
    return app


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise FleetError(f"{name}_unset", f"Set {name} in the router's environment.")
    return os.environ[name]
