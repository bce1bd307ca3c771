"""Print the audit log: every cloud dispatch, refusal and verdict, oldest first."""

import re

import click
import msgspec

from modelfleet.cli.options import at_site
from modelfleet.cli.output import moment, printable
from modelfleet.config.site import Site
from modelfleet.store import audit
from modelfleet.store.connection import Store


def _entry_id(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    if given is not None and not re.fullmatch(r"\d{1,15}-\d{1,15}", given, re.ASCII):
        raise click.BadParameter("expected the `id` of an entry, such as 1798940765000-0")
    return given


@click.command()
@click.option("--job", metavar="ID", help="Only this job's entries.")
@click.option("--after", metavar="ID", callback=_entry_id, help="Only the entries after the one with this id.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@at_site
async def command(site: Site, job: str | None, after: str | None, as_json: bool) -> None:
    async with await Store.open(site) as store:
        async for entry in audit.entries(store, after=after):
            if job and (entry.get("attempt") or entry["approval"]).partition(".")[0] != job:
                continue
            if as_json:
                click.echo(msgspec.json.encode(entry))
            else:
                when, event = moment(int(entry.pop("id").partition("-")[0]) / 1000), entry.pop("event")
                click.echo(printable(f"{when}  {event:8}  {' '.join(map('='.join, entry.items()))}"))
