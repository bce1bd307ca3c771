"""Run the whole fleet on this machine.

Starts the store, every role and the HTTP front, and restarts any that dies. Ctrl-C or SIGTERM lets the attempts that
have started finish; queued jobs carry on at the next start.
"""

import os
from functools import partial

import click

from modelfleet.api.server import serve
from modelfleet.cli.options import at_site
from modelfleet.config.site import Site
from modelfleet.store.secrets import admin_key_path
from modelfleet.workers.machine import run_machine


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8750, show_default=True, type=click.IntRange(1, 65535))
@at_site
def command(site: Site, host: str, port: int) -> None:
    key = "the value of MODELFLEET_API_KEY" if os.environ.get("MODELFLEET_API_KEY") else f"in {admin_key_path(site)}"
    run_machine(
        site,
        serve=partial(serve, site, host, port),
        host=host,
        port=port,
        say=click.echo,
        ready=f"Ready at http://{host}:{port}. The administrator's key is {key}",
    )
