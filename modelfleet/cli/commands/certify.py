"""Check a model's origin, files and behaviour, and recommend it or not.

Run it on the model's host, where it can read the weights. It activates nothing.
"""

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, table
from modelfleet.cli.trials import benches_of, progress, role_for, trial_options
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.registry.grading import Example
from modelfleet.tasks.certify import certify


@click.command()
@click.argument("model")
@json_option
@at_site
@trial_options
async def command(
    site: Site,
    model: str,
    role: str | None,
    own: list[Example] | None,
    host: str | None,
    max_output: int,
    as_json: bool,
) -> None:
    async with AsyncClient.at(site) as client:
        found = await benches_of(client, model, host, max_output)
        bench = next((bench for bench in found if bench.host == client.secrets.host), found[0])
        role = role_for(bench, role)
        with progress(model, None) as announce:
            certificate = await certify(bench, role, own, announce)
    if as_json:
        print_json(certificate)
        return
    rows = [(name, finding.result, finding.detail) for name, finding in certificate.findings.items()]
    console.print(table(("check", "result", "detail"), rows, title=f"{model} on {bench.host}, as {role}"))
    if certificate.recommended:
        console.print(f'Recommended. To activate it, list it in a route, or add "{role}" to its `roles`.')
    else:
        console.print("Not recommended: every check must pass. Nothing was activated.")
