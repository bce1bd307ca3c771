"""Run one role, for a fleet of many machines.

`route` plans jobs and publishes fleet.toml, `host` runs local models, `cloud` calls cloud APIs through the gate, and
`vet` compares secondaries with the primary. Each drains on Ctrl-C or SIGTERM.
"""

import click

from modelfleet.cli.options import at_site
from modelfleet.config.site import Site
from modelfleet.store.secrets import Holder
from modelfleet.workers import roles


@click.command()
@click.argument("role", type=click.Choice(["route", "host", "cloud", "vet"]))
@at_site
def command(site: Site, role: Holder) -> None:
    roles.run(site, role)
