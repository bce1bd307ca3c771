"""Show why a job got its plan, or which plan a request would get.

\b
  modelfleet explain JOB
  modelfleet explain ROUTE TEXT          a dry run: nothing is sent, stored or reserved
  modelfleet explain --request FILE      the same for a whole request in JSON, with its `fleet` options
"""

from typing import BinaryIO

import click

from modelfleet import routing
from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import print_json, printable
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.domain.requests import decode_json
from modelfleet.tasks import explanations


@click.command()
@click.argument("name", metavar="[JOB | ROUTE", required=False)
@click.argument("text", metavar="TEXT]", required=False)
@click.option("--request", type=click.File("rb"), help="A request's body, or - to read it from standard input.")
@json_option
@at_site
async def command(site: Site, name: str | None, text: str | None, request: BinaryIO | None, as_json: bool) -> None:
    if (name is None) == (request is None):
        raise click.UsageError("Give a job's id, a route and a text, or --request.")
    async with AsyncClient.at(site) as fleet:
        if request:
            told = await explanations.of_request(fleet, _read(request))
        elif text is not None:
            told = await explanations.of_request(
                fleet, {"model": name, "messages": [{"role": "user", "content": text}]}
            )
        elif name in (await fleet.settings()).routes:
            raise click.UsageError(f"{name!r} is a route. For a dry run, give a text after it.")
        else:
            told = await explanations.of_job(fleet, await fleet.job(str(name)).record())
    if as_json:
        print_json(told)
    else:
        click.echo(printable(routing.render(told)))


def _read(file: BinaryIO) -> Json:
    body = decode_json(file.read().removeprefix(b"\xef\xbb\xbf"))
    if not isinstance(body, dict):
        raise FleetError("invalid_request", "The request must be a JSON object")
    return body
