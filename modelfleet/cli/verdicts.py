"""What `approve` and `deny` share."""

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import print_json
from modelfleet.config.site import Site
from modelfleet.domain.approvals import Verdict
from modelfleet.store import approvals
from modelfleet.store.connection import Store


def command_for(verdict: Verdict) -> click.Command:
    @click.command()
    @click.argument("name", metavar="ID")
    @json_option
    @at_site
    async def command(site: Site, name: str, as_json: bool) -> None:
        async with await Store.open(site) as store:
            decided = await approvals.decide(store, name.strip(), verdict)
        if as_json:
            print_json({verdict: decided})
        else:
            click.echo(f"{verdict.title()} {decided[0] if len(decided) == 1 else f'{len(decided):,} challenges'}.")

    return command
