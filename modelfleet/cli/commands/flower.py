"""Watch queues, workers and tasks in Flower.

It is read-only unless FLOWER_BASIC_AUTH=USER:PASSWORD gives it a login. Flower's other FLOWER_* variables apply too.
"""

import importlib.util

import click

from modelfleet.cli.options import at_site
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.telemetry import logs


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs a login.")
@click.option("--port", type=click.IntRange(0, 65535), default=5555, show_default=True)
@at_site
def command(site: Site, host: str, port: int) -> None:
    if importlib.util.find_spec("flower") is None:
        raise FleetError("invalid_config", "Flower is not installed. Run: pip install 'modelfleet[flower]'")
    from modelfleet.workers.flower import start

    flower, port = start(site, host, port)
    click.echo(f"Flower is at http://{host}:{port}")
    logs.configure("flower")
    flower.start()
