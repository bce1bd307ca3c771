"""Watch a small real model earn work from a larger one.

Downloads Ollama and two small models into the user's cache (about 1 GB, once), and runs a fleet of its own in a
temporary part of the data folder. It needs no API key, and leaves your fleet.toml and your Redis alone.
"""

import asyncio
import itertools
import random
import tempfile
import time
from pathlib import Path

import click
from rich.live import Live

from modelfleet.cli.options import at_site
from modelfleet.cli.output import console
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.demo import view
from modelfleet.demo.ollama import LARGE, SMALL, ollama_server
from modelfleet.demo.prompts import KINDS, prompts
from modelfleet.demo.traffic import PRIMARY, ROUTE, SECONDARY, TOLERANCE, Served, running_fleet, serve, settings_text
from modelfleet.tasks.reports import route_report
from modelfleet.workers.embedded import server_program

_PLAIN_EVERY = 50  # jobs between reports, where the output is no terminal


@click.command()
@click.option("--jobs", type=click.IntRange(min=len(KINDS)), default=400, show_default=True)
@click.option("--seed", type=int, help="Send the same prompts each time.")
@at_site
def command(site: Site, jobs: int, seed: int | None) -> None:
    server_program()  # so that its download is seen
    site.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="demo-", dir=site.data) as folder,
        # A slot for each kind keeps its examples in Ollama's cache.
        ollama_server(Path(folder, "ollama.log"), OLLAMA_NUM_PARALLEL=str(len(KINDS))) as ollama,
    ):
        for model in (LARGE, SMALL):
            ollama.provide(model)
        console.print(
            f"\nOne route. Its primary is {PRIMARY} ({LARGE}), and {SECONDARY} ({SMALL}) may serve a kind of prompt "
            f"once it is proven that at most {TOLERANCE:.0%} of the route's answers would differ. "
            f"Models this small need that wide tolerance ({TOLERANCE}); the default is 0.05.\n\n"
            "Starting the fleet and loading the models"
        )
        asyncio.run(_run(Path(folder), ollama.url, jobs, random.Random(seed)))


async def _run(folder: Path, url: str, jobs: int, chance: random.Random) -> None:
    async with running_fleet(folder, settings_text(url)) as client:
        await _show(client, jobs, chance)


async def _show(client: AsyncClient, jobs: int, chance: random.Random) -> None:
    served: list[Served] = []
    serving = dict.fromkeys(KINDS, PRIMARY)
    settings, started = await client.settings(), time.monotonic()
    with Live(console=console, auto_refresh=False) as live:
        for prompt in itertools.islice(prompts(chance), jobs):
            served.append(await serve(client, prompt))
            report = await route_report(client.store, settings, ROUTE)
            for each in report.classes:
                if each.id in serving and serving[each.id] != (way := each.way or PRIMARY):
                    serving[each.id] = way
                    when = f"After {len(served)} jobs and {time.monotonic() - started:.0f} s"
                    move = f"{each.id} moves to {view.spoken(way)}"
                    console.print(f"{when}, {move}: {view.evidence(each.id, report)}", style="bold")
            live.update(view.progress(served, jobs, report), refresh=True)
            if not console.is_terminal and len(served) % _PLAIN_EVERY == 0 and len(served) < jobs:
                console.print(live.renderable)
    console.print(f"\n\n{jobs} jobs, one at a time, in {time.monotonic() - started:.0f} s\n", style="bold")
    console.print(view.summary(served, report))
