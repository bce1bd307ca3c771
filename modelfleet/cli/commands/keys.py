"""Make, hand out and rotate the fleet's secrets, and manage API keys."""

from pathlib import Path

import click

from modelfleet.cli import api_keys
from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, moment, print_json, table
from modelfleet.config.site import Site
from modelfleet.store import issuing
from modelfleet.store.connection import Store
from modelfleet.store.resealing import reseal
from modelfleet.store.secret_files import SecretFiles
from modelfleet.store.secrets import Secrets, admin_key_path
from modelfleet.store.settings import is_published

_LOST = {
    "content": "What is stored is sealed anew. Earlier backups of the store will open only with their own secrets.",
    "outgoing": "Cloud attempts that were queued before the rotation will be held up until they are sealed anew.",
    "signing": "Permits signed before the rotation will be refused.",
    "operator": "Hosts that have not been enrolled again since the rotation lose their attestation.",
}
_DECLARATION = (
    "By enrolling a machine you declare that its runtimes keep tool traffic, telemetry, logs, crash reports and "
    "retrieval on it."
)
_folder = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


@click.group(commands=api_keys.commands)
def command() -> None:
    pass


@command.command()
@at_site
def init(site: Site) -> None:
    """Make a new fleet's secrets in the data folder, as `up` does. Existing ones are kept."""
    Secrets.ensure(site)
    click.echo(f"The fleet's secrets are in {SecretFiles.under(site.data).path}. Back them up: they open its jobs.")
    click.echo(f"The administrator's API key is in {admin_key_path(site)}.")
    click.echo(f"This machine is enrolled as a host. {_DECLARATION}")


@command.command()
@click.argument("role", type=click.Choice(["front", *issuing.HELD], case_sensitive=False))
@_folder
@at_site
def issue(site: Site, role: str, folder: Path) -> None:
    """Copy one role's secrets into FOLDER. That then serves as its --data. Run it again after a rotation."""
    names = issuing.issue(SecretFiles.under(site.data), role, SecretFiles.under(folder))
    click.echo(f"Issued to {folder}: {', '.join(names)}.")


@command.command()
@click.argument("host")
@_folder
@at_site
def enrol(site: Site, host: str, folder: Path) -> None:
    """Give HOST its keys in FOLDER, and vouch for it. Keys that it has there are kept."""
    fleet, target = SecretFiles.under(site.data), SecretFiles.under(folder)
    target.of_host(host)  # a bad name is refused before anything is written
    if not target.holds("operator") and (others := set(target.hosts()) - {host}):
        raise click.UsageError(f"{folder} holds the keys of {min(others)}. Give each host a folder of its own.")
    issuing.issue(fleet, "host", target)
    issuing.enrol(fleet, host, target)
    click.echo(
        f"Enrolled {host}. Move {folder} to that machine, as the data folder of its worker and its producers.\n"
        f"{_DECLARATION}"
    )


@command.command()
@click.argument("names", nargs=-1, type=click.Choice([*issuing.SHARED, "admin"], case_sensitive=False))
@click.option("--stage", is_flag=True, help="Add the new keys without using them, to hand them out first.")
@at_site
def rotate(site: Site, names: tuple[str, ...], stage: bool) -> None:
    """Put new keys in use: by default content, outgoing and signing. Stored jobs still open."""
    files = SecretFiles.under(site.data)
    if stage and "admin" in names:
        raise click.UsageError("The administrator's key cannot be staged.")
    for name in dict.fromkeys(names or ("content", "outgoing", "signing")):
        if name == "admin":
            issuing.rotate_admin_key(files)
            click.echo(f"The new administrator's key is in {admin_key_path(site)}. Restart the HTTP front to use it.")
        else:
            issuing.rotate(files, name, stage=stage)
            click.echo(f"{'Staged a new' if stage else 'Rotated the'} {name} key.")
    then = ", then run this again without --stage" if stage else ""
    click.echo(f"If roles have data folders of their own, run `modelfleet keys issue` for each{then}.")


@command.command()
@click.argument("name", type=click.Choice(issuing.SHARED, case_sensitive=False))
@click.option("--yes", is_flag=True, help="Do not ask.")
@at_site
async def retire(site: Site, name: str, yes: bool) -> None:
    """Destroy the earlier versions of a rotated key, as after a leak."""
    if not yes:
        click.confirm(f"{_LOST[name]} Go on?", abort=True)
    files = SecretFiles.under(site.data)
    if name == "content" and len(versions := files.versions(name)) > 1:
        async with await Store.open(site) as store:
            if not await is_published(store):
                raise click.UsageError(f"No fleet has run on {store.address}. Name the fleet's store with --redis.")
            click.echo(f"Items sealed anew: {await reseal(store, versions):,}.")
    click.echo(f"Earlier {name} keys destroyed: {issuing.retire(files, name)}.")


@command.command()
@json_option
@at_site
def show(site: Site, as_json: bool) -> None:
    """List the secrets in the data folder, without their values."""
    held = SecretFiles.under(site.data).inventory()
    if as_json:
        print_json(held)
    else:
        rows = [(key["name"], key["state"], moment(key["created"])) for key in held]
        console.print(table(("secret", "state", "since"), rows) if rows else f"{site.data} holds no secrets.")
