"""Tell from a log of past requests what vetting would save.

LOG has one JSON chat request a line, bare or as in an OpenAI batch file, and may be gzipped. A line may hold the
primary's chat completion as "response", and any model's as "answers": {"MODEL": {"text": "...", "tokens": 12}}. Any
other answer that is needed is asked of the running fleet. The route's own routing plan is left alone.
"""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, printable
from modelfleet.cli.vetting_output import print_report, print_reports
from modelfleet.client import AsyncClient
from modelfleet.config.settings import read_settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import format_money, parse_money
from modelfleet.tasks.estimate import Asking, LoggedRequest
from modelfleet.vetting.simulation import Simulation

_BATCH = 20  # requests between analyses
_FAULTS_SHOWN = 5
_CLASSES_SHOWN = 50


@click.command()
@click.argument("route")
@click.argument("log", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--max-cost", type=parse_money, default="0", metavar="USD", help="What may be spent on missing answers. [0]"
)
@json_option
@at_site
async def command(site: Site, route: str, log: Path, max_cost: int, as_json: bool) -> None:
    settings = read_settings(site.config)
    if not settings.route(route).secondaries:
        raise FleetError("invalid_config", f"The route {route!r} has no `secondaries`. List the models to try.")
    simulation = Simulation(settings, route)
    async with AsyncClient.at(site) as client:
        asking = Asking(client, settings, route, max_cost)
        requests = _requests(log, asking)
        while batch := list(islice(requests, _BATCH)):
            await simulation.step(batch)
            if "budget_exceeded" in asking.troubles.values():
                break
        await simulation.step([])
    report = simulation.report()
    for model, code in asking.troubles.items():
        fix = " Raise --max-cost, or add its answers to the log." * (code == "budget_exceeded")
        click.echo(f"Answers of {model} are missing from the log, and it could not be asked: {code}.{fix}", err=True)
    if not report.totals.jobs:
        raise FleetError("invalid_request", f"{log}: no request has an answer from the primary, {report.primary}.")
    if as_json:
        return print_reports([report])
    del report.classes[_CLASSES_SHOWN:]
    print_report(report)
    cut = "The rest of the log was not read. " * bool(batch)
    return console.print(f"{cut}This estimate itself cost {format_money(asking.spent)} USD.")


def _requests(log: Path, asking: Asking) -> Iterator[LoggedRequest]:
    faults = found = 0
    try:
        with gzip.open(log) if log.suffix.lower() == ".gz" else log.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise FleetError("invalid_request", f"{log}: not UTF-8 text. Save it as UTF-8.")
                try:
                    if line := line.removeprefix(codecs.BOM_UTF8).strip():
                        yield LoggedRequest(found, line, asking)
                        found += 1
                except FleetError as error:
                    if (faults := faults + 1) <= _FAULTS_SHOWN:
                        click.echo(f"Line {number} is left out: {printable(error.message)}", err=True)
    except (OSError, EOFError, zlib.error) as error:
        raise FleetError("invalid_request", f"{log}: cannot be read ({error}).") from None
    if not found:
        raise FleetError("invalid_request", f"{log}: holds no chat request. Write one JSON object a line.")
    if faults > _FAULTS_SHOWN:
        click.echo(f"{faults:,} lines were left out in all.", err=True)
