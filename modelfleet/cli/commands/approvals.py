"""List the approvals that jobs are waiting for.

With ID, show all that one job's challenges bind. Decide with `modelfleet approve` or `modelfleet deny`.
"""

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, moment, print_json, table
from modelfleet.config.site import Site
from modelfleet.domain.approvals import Approval
from modelfleet.domain.errors import FleetError
from modelfleet.domain.money import format_money, parse_money
from modelfleet.store import approvals
from modelfleet.store.connection import Store


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--batch", metavar="ID", help="List this batch's challenges one by one.")
@json_option
@at_site
async def command(site: Site, name: str | None, batch: str | None, as_json: bool) -> None:
    async with await Store.open(site) as store:
        if name:
            found = [one for one in await approvals.of_job(store, name.partition(".")[0]) if name in (one.job, one.id)]
            if not found:
                raise FleetError("not_found", f"No job or challenge named {name!r} has needed an approval.")
        else:
            found = [approval async for approval in approvals.pending(store, batch=batch)]
    if as_json:
        print_json(found)
    elif name:
        for approval in found:
            _show(approval)
    elif found:
        _list(found, by_batch=batch is None)
    else:
        click.echo("Nothing is waiting for approval.")


def _list(found: list[Approval], *, by_batch: bool) -> None:
    groups: dict[str, list[Approval]] = {}
    for approval in found:
        groups.setdefault((by_batch and approval.batch) or approval.job, []).append(approval)
    for name, group in groups.items():
        dearest = {approval.job: parse_money(approval.dearest) for approval in group}
        routes = ", ".join(sorted({approval.route or "-" for approval in group}))
        click.secho(name, bold=True, nl=False)
        click.echo(
            f"  {f'batch of {len(dearest):,}, ' if name not in dearest else ''}route {routes}, key {group[0].key}, "
            f"at most {format_money(sum(dearest.values()))} USD, until {moment(group[0].expires)}"
        )
        for line in dict.fromkeys(f"{one.id if name in dearest else one.subject}  {one.reason}" for one in group):
            click.echo(f"  {line}")
    click.echo("\n`modelfleet approve ID` and `modelfleet deny ID` take a challenge, a job or a batch.")


def _show(approval: Approval) -> None:
    click.secho(f"{approval.id}  {approval.state}", bold=True)
    facts = [("reason", approval.reason), ("dearest path", f"{approval.dearest} USD")]
    facts += [("expires", moment(approval.expires)), ("cloud on", ", ".join(approval.triggers) or "never")]
    for part in approval.manifest:
        facts.append(("sends", f"{part.scope} to {part.model} at {part.endpoint}"))
        facts.append(("", f"{part.size:,} bytes, digest {part.digest[:16]}, nodes {', '.join(part.nodes)}"))
    facts += [(name, fingerprint[:16]) for name, fingerprint in approval.fingerprints.items()]
    listed = table(("", ""), facts)
    listed.show_header = False
    console.print(listed, "")
