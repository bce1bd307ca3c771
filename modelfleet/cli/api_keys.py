"""The subcommands of `modelfleet keys` that manage API keys."""

import tomllib
from typing import Any

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, table
from modelfleet.client import AsyncClient
from modelfleet.config.keys import KeySettings
from modelfleet.config.parsing import parse
from modelfleet.config.site import Site
from modelfleet.domain.money import format_money
from modelfleet.domain.privacy import BOUNDARIES
from modelfleet.store import api_keys


@click.command()
@click.argument("name")
@click.option("--route", "routes", multiple=True, help="A route that it may use; repeat for more. [all]")
@click.option("--boundary", type=click.Choice(BOUNDARIES), help="How far its content may go. [as each route allows]")
@click.option("--budget", metavar="USD", help="The most that it may spend in a period.")
@click.option("--per", metavar="PERIOD", help="The budget's period: hour, day, week, month or total. [day]")
@click.option("--max-cost", metavar="USD", help="The most that one job may cost.")
@click.option("--rpm", "requests_per_minute", type=int, help="Requests per minute.")
@click.option("--tpm", "tokens_per_minute", type=int, help="Tokens per minute.")
@click.option("--require", metavar="TOML", default="", help="Further requirements, such as 'training = false'.")
@json_option
@at_site
async def create(site: Site, budget: str | None, per: str | None, require: str, as_json: bool, **given: Any) -> None:
    """Create an API key, and print it once."""
    if per and not budget:
        raise click.UsageError("--per needs a --budget")
    try:
        requirements = tomllib.loads(f"key = {{ {require} }}")["key"]
    except tomllib.TOMLDecodeError:
        raise click.UsageError("--require takes `name = value` pairs, separated by commas") from None
    given["budget"] = None if budget is None else {"limit": budget, "per": per or "day"}
    given["routes"] = [name.strip() for names in given["routes"] for name in names.split(",")] or None
    chosen = {name: value for name, value in given.items() if value is not None}
    key = parse(KeySettings, requirements | chosen, code="invalid_request")
    async with AsyncClient.at(site) as fleet:
        for route in key.routes or ():
            (await fleet.settings()).route(route)
        secret = await api_keys.create(fleet.store, key)
    if as_json:
        print_json({"name": key.name, "key": secret})
    else:
        click.echo(secret)
        click.echo("Copy it now: the fleet keeps only its digest.", err=True)


@click.command()
@click.argument("name")
@at_site
async def revoke(site: Site, name: str) -> None:
    """Revoke an API key at once, and cancel its batches."""
    async with AsyncClient.at(site) as fleet:
        await api_keys.revoke(fleet.store, name)
    click.echo(f"Revoked {name}.")


@click.command("list")
@json_option
@at_site
async def list_keys(site: Site, as_json: bool) -> None:
    """List the API keys."""
    async with AsyncClient.at(site) as fleet:
        keys = await api_keys.every(fleet.store)
    if as_json:
        print_json([key.model_dump(mode="json", by_alias=True, exclude_none=True) for key in keys])
    elif keys:
        columns = ("name", "routes", "boundary", "budget, USD", "requests/min", "tokens/min")
        console.print(table(columns, map(_row, keys)))
    else:
        click.echo("No API keys besides the administrator's. Make one with `modelfleet keys create NAME`.")


def _row(key: KeySettings) -> tuple[object, ...]:
    routes = "all" if key.routes is None else ", ".join(key.routes)
    budget = key.budget and f"{format_money(key.budget.limit)} / {key.budget.per}"
    return key.name, routes, key.boundary, budget, key.requests_per_minute, key.tokens_per_minute


commands = [create, revoke, list_keys]
