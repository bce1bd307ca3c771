"""Run the HTTP front alone, for a fleet of many machines.

Any number of fronts may serve one fleet. Put a proxy that ends TLS before any that is not on loopback.
"""

import click

from modelfleet.api.server import serve
from modelfleet.cli.options import at_site
from modelfleet.config.site import Site


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8750, show_default=True)
@at_site
def command(site: Site, host: str, port: int) -> None:
    serve(site, host, port)
