"""The demo's fleet, and the jobs that it is sent."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.demo.ollama import LARGE, SMALL
from modelfleet.demo.prompts import Prompt
from modelfleet.domain.errors import FleetError
from modelfleet.store.connection import embedded_socket
from modelfleet.workers.processes import die_with_parent, free_port

ROUTE = "demo"
PRIMARY, SECONDARY = "large", "small"
TOLERANCE = 0.25
_JOB_SECONDS = 120


@dataclass(frozen=True)
class Served:
    kind: str
    model: str
    right: bool
    seconds: float  # from submission to result


def settings_text(url: str) -> str:
    # Vetting runs one model beside the other's live jobs, so each gets half of the machine.
    threads = max(1, min(4, (os.cpu_count() or 2) // 2))
    models = (
        f'[models.{name}]\nadapter = "ollama"\nruntime = "local"\nurl = "{url}"\nmodel = "{model}"\n'
        f"context = 512\nmax_output = 8\nconcurrency = 1\n"
        f"options.fields.options = {{ num_thread = {threads}, temperature = 0 }}\n"
        for name, model in ((PRIMARY, LARGE), (SECONDARY, SMALL))
    )
    route = f'[routes.{ROUTE}]\nprimary = "{PRIMARY}"\nsecondaries = ["{SECONDARY}"]\ntolerance = {TOLERANCE}\n'
    return "\n".join([*models, route])


@asynccontextmanager
async def running_fleet(folder: Path, settings: str) -> AsyncIterator[AsyncClient]:
    """`modelfleet up` in that folder, once it is ready."""
    site, log = Site(folder / "fleet.toml", folder, None), folder / "fleet.log"
    site.config.write_text(settings)
    with log.open("wb") as output:
        up = subprocess.Popen(
            [sys.executable, "-Pm", "modelfleet", "up", "--port", str(free_port())],
            env=os.environ | site.environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=die_with_parent(),
        )
    try:
        # Named outright, or the client would follow MODELFLEET_REDIS_URL to the user's own fleet.
        async with AsyncClient(data=folder, redis=f"unix://{embedded_socket(site)}") as client:
            while not await client.ready():
                if up.poll() is not None:
                    raise FleetError("not_ready", f"The fleet did not start:\n{log.read_text()[-600:]}")
                await asyncio.sleep(0.1)
            yield client
    finally:
        up.terminate()
        up.wait()


async def serve(client: AsyncClient, prompt: Prompt) -> Served:
    started = time.monotonic()
    job = await client.submit(ROUTE, prompt.messages, label=prompt.kind, deadline=_JOB_SECONDS)
    result = await job.result()
    return Served(prompt.kind, result.model or "", result.text.strip() == prompt.expected, time.monotonic() - started)
