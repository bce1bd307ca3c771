"""Running one role in this process."""

import asyncio
import gc
import sys

from modelfleet.config.site import Site
from modelfleet.store.secrets import Holder
from modelfleet.telemetry import logs, tracing
from modelfleet.workers import route, serve_models, vet
from modelfleet.workers.key_check import KeyCheck
from modelfleet.workers.worker import Worker

_ROLES = {"route": route.run, "host": serve_models.run, "cloud": serve_models.run, "vet": vet.run}
_GRACE = 5.0  # seconds, for tasks other than attempts, which are picked up again where they stopped


def run(site: Site, role: Holder, host: str | None = None) -> None:
    """Blocks until SIGTERM or Ctrl-C, and then drains."""
    logs.configure(role)
    tracing.configure(role)
    gc.freeze()
    gc.set_threshold(20_000)  # jobs leave many short-lived objects and few cycles

    async def main() -> None:
        worker = Worker(site, role, host)
        keys = KeyCheck(worker)

        async def prepare(worker: Worker) -> None:
            await keys.start()
            if role == "route":
                await route.publish_config(worker)

        await worker.run(_ROLES[role], prepare=prepare, grace=None if role in ("host", "cloud") else _GRACE)
        if keys.refusal:
            raise keys.refusal

    try:
        if sys.platform == "win32":
            asyncio.run(main())
        else:
            import uvloop

            uvloop.run(main())
    finally:
        tracing.flush()
