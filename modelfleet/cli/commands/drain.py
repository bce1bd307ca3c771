"""Let a host finish what it runs, and take no more.

HOST is this machine unless named. It stays drained, across restarts, until --resume.
"""

import asyncio

import click

from modelfleet.cli.options import at_site
from modelfleet.client import AsyncClient
from modelfleet.config.parsing import nearest
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.registry import catalogue
from modelfleet.registry.evidence import HostEvidence
from modelfleet.store import registry


@click.command()
@click.argument("host", required=False)
@click.option("--resume", is_flag=True, help="Take jobs again.")
@click.option("--wait/--no-wait", default=True, help="Return only when nothing runs there (the default).")
@at_site
async def command(site: Site, host: str | None, resume: bool, wait: bool) -> None:
    async with AsyncClient.at(site) as client:
        await client.settings()
        host = host or client.secrets.host
        known = {*await _hosts(client), *(await registry.marks(client.store)).draining}
        if host not in known:
            raise FleetError("not_found", f"No host worker is named {host[:100]!r}{nearest(host, known)}")
        await registry.set_draining(client.store, host, draining=not resume)
        while wait and _is_changing(client, (await _hosts(client)).get(host), resume=resume):
            await asyncio.sleep(0.2)
    done = "has drained" if wait else "is draining"
    click.echo(
        f"{host} takes jobs again." if resume else f"{host} {done}. `modelfleet drain {host} --resume` undoes it."
    )


async def _hosts(client: AsyncClient) -> dict[str, HostEvidence]:
    found = await catalogue.hosts(client.store, client.secrets, client.store.now())
    return {evidence.host: evidence for evidence, _ in found if evidence.runtime == "local"}


def _is_changing(client: AsyncClient, evidence: HostEvidence | None, *, resume: bool) -> bool:
    if evidence is None or evidence.expires < client.store.now():
        return False
    if resume:
        return evidence.draining
    return not evidence.draining or any(model.running for model in evidence.models.values())
