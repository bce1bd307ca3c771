"""Send one job, and print its answer as it arrives.

TEXT is the prompt, or - to read it from standard input. Ctrl-C cancels the job.
"""

import asyncio
import sys

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import print_json, printable
from modelfleet.client import AsyncClient, AsyncJob
from modelfleet.client.job import text_in
from modelfleet.client.results import answer_of, job_json
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Result
from modelfleet.domain.money import format_money
from modelfleet.store import presence

_CUT_SHORT = {
    "length": ". The answer stops at its cap: raise the model's `max_output`",
    "content_filter": ". The provider's filter stopped the answer",
}


@click.command()
@click.argument("route")
@click.argument("text")
@click.option("--classification", help="public, internal, confidential or restricted.")
@click.option("--max-cost", metavar="USD", help="The most that the job may cost.")
@click.option("--deadline", type=float, metavar="SECONDS")
@json_option
@at_site
async def command(site: Site, route: str, text: str, as_json: bool, **options: object) -> None:
    body = {
        "model": route,
        "messages": [{"role": "user", "content": sys.stdin.read() if text == "-" else text}],
        "stream": not as_json,
        "fleet": {name: value for name, value in options.items() if value is not None},
    }
    async with AsyncClient.at(site) as fleet:
        if "route" in await presence.missing_roles(fleet.store, await fleet.settings()):
            raise FleetError("not_ready", "No router is running. Start `modelfleet up`.")
        job = await fleet.enqueue(body, waiting=True)
        try:
            result = await (job.wait(approval=True) if as_json else _print_stream(job))
        except asyncio.CancelledError:
            await job.cancel()
            raise
    if as_json:
        print_json(job_json(result))
    if result.state == "awaiting_approval":
        raise FleetError("approval_required", f"Job {job.id} awaits an approval. See `modelfleet approvals`.")
    result.answer()
    if not as_json:
        click.secho(_footer(result), dim=True, err=True)


def _footer(result: Result) -> str:
    model = f"{result.model} (a fallback)" if result.fallback else result.model
    finish = answer_of(result)["choices"][0].get("finish_reason")
    return f"{model}, {format_money(result.cost)} USD, {result.id}{_CUT_SHORT.get(finish, '')}"


async def _print_stream(job: AsyncJob) -> Result:
    printed = False
    async for _, frames in job.frames(approval=True):
        text = text_in(frames)
        click.echo(printable(text) if sys.stdout.isatty() else text, nl=False)
        printed = True
    if printed:
        click.echo()
    return await job.status()
