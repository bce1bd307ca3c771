"""Run a file of requests as a batch. Run again, it resumes.

SOURCE is in OpenAI's batch format, or is JSON Lines or CSV with a `prompt`. The output has one line for each request,
in OpenAI's batch format. Lines that already have an answer in it are not sent again. Exits with 1 if any line failed.
"""

import asyncio
import dataclasses
import time
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import print_json, printable
from modelfleet.client import AsyncClient
from modelfleet.client.batches.inputs import Input
from modelfleet.client.batches.outputs import Output, open_output
from modelfleet.client.batches.running import Batch
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import format_money

_LONG_SILENCE = 30  # seconds
_HELD_UP = {
    "store_unavailable": "Waiting for the store to come back.",
    "backlog_full": "Waiting for room in the backlog.",
    "not_ready": "Waiting for the router to start.",
}


@click.command()
@click.argument("source", type=Path)
@click.option("-o", "--output", "target", type=Path, help="Where the answers go. [SOURCE's name, with .out.jsonl]")
@click.option("--route", "--model", help="The route for every line, whatever the lines say.")
@click.option("--column", default="prompt", show_default=True, help="The column or key that holds the prompt.")
@click.option("--encoding", default="utf-8", show_default=True, help="Such as cp1252 or utf-16.")
@json_option
@at_site
async def command(
    site: Site, source: Path, target: Path | None, route: str | None, column: str, encoding: str, as_json: bool
) -> None:
    lines = Input(source, route=route, column=column, encoding=encoding)
    async with AsyncClient.at(site) as fleet:
        settings = await fleet.settings()
        if route:
            settings.route(route)
        elif len(settings.routes) == 1:
            lines = dataclasses.replace(lines, usual_route=next(iter(settings.routes)))
        _check_some_line_runs(lines)
        target = target or source.with_suffix(".out.jsonl")
        with open_output(lines, target) as output:
            await _run_with_progress(Batch(fleet, output.batch, output), output)
            earlier = output.finish()
    _report(output, target, earlier, as_json)
    if output.failures:
        raise SystemExit(1)


def _check_some_line_runs(source: Input) -> None:
    first = None
    for line in source.lines():
        if not line.fault:
            return
        first = first or line.fault
    raise FleetError(
        "invalid_request", f"{source.path}: no line can be run. {first.message if first else 'It is empty'}"
    )


async def _run_with_progress(batch: Batch, output: Output) -> None:
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}"))
    console = Console(stderr=True, markup=False, highlight=False)
    running = asyncio.create_task(batch.run())
    said, done, moved = set(), output.resumed, time.monotonic()
    try:
        with Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal) as progress:
            bar = progress.add_task("", total=output.total, completed=output.resumed)
            while not running.done():
                await asyncio.wait([running], timeout=0.25)
                failed = output.failures.total()
                description = f"{failed:,} failed, {format_money(output.cost)} USD"
                if (ended := output.resumed + output.succeeded + failed) > done:
                    done, moved = ended, time.monotonic()
                progress.update(bar, completed=done, description=description, refresh=True)
                if (notice := _notice(batch, time.monotonic() - moved)) and notice not in said:
                    said.add(notice)
                    console.print(notice, soft_wrap=True)
    except asyncio.CancelledError:
        running.cancel()
        await asyncio.wait([running])
        console.print("Stopped. Lines already sent will finish; run the same command again to resume.", soft_wrap=True)
        raise
    await running


def _notice(batch: Batch, silence: float) -> str | None:
    if batch.held_up_by:
        return _HELD_UP[batch.held_up_by]
    if batch.awaiting_approval:
        return f"Some lines of {batch.id} need an operator's approval: see `modelfleet approvals`."
    if silence > _LONG_SILENCE:
        return "No line has ended for a while. Lines wait for a model that is down or busy: see `modelfleet status`."
    return None


def _report(output: Output, target: Path, earlier: Path | None, as_json: bool) -> None:
    succeeded, failed, cost = output.resumed + output.succeeded, output.failures.total(), format_money(output.cost)
    if as_json:
        counts = {"total": output.total, "succeeded": succeeded, "failed": failed, "resumed": output.resumed}
        print_json(counts | {"errors": dict(output.failures), "cost": cost, "output": str(target)})
    else:
        resumed = f" ({output.resumed:,} in an earlier run)" if output.resumed else ""
        click.echo(f"{succeeded:,} succeeded{resumed}, {failed:,} failed, {cost} USD spent. Answers are in {target}")
    for custom_id, error in output.examples:
        click.echo(printable(f"  {custom_id[:100]}: {error.code}: {error.message[:300]}"), err=True)
    if failed > len(output.examples):
        click.echo(f"  ... and {failed - len(output.examples):,} more, each with its `error` in the output", err=True)
    if earlier:
        click.echo(f"Answers to lines that the input no longer has were moved to {earlier}", err=True)
