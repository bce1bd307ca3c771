"""Show how each class of prompts is served, and pin, ban or roll back.

\b
modelfleet plan support --pin refunds small
modelfleet plan support --ban small --class refunds
modelfleet plan support --rollback 12
"""

import asyncio
from datetime import UTC, datetime

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, table
from modelfleet.cli.vetting_output import print_report, print_reports
from modelfleet.client import AsyncClient
from modelfleet.config.settings import Settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.routing_plan import Controls
from modelfleet.store import vetting_state
from modelfleet.store.connection import Store
from modelfleet.tasks.reports import route_report
from modelfleet.tasks.serving import POLL
from modelfleet.vetting import controls

_PATIENCE = 10  # seconds for a vet worker to take an order up


@click.command()
@click.argument("route", required=False)
@click.option("--all", "everything", is_flag=True, help="Every class, and every way that was compared.")
@click.option("--history", is_flag=True, help="List the versions that are kept.")
@click.option("--pin", nargs=2, metavar="CLASS WAY", help="Serve a class by primary, MODEL, A+B or MODEL@0.9.")
@click.option("--unpin", metavar="CLASS", help="Hand a class back to vetting.")
@click.option("--ban", metavar="MODEL", help="Neither serve nor try a secondary.")
@click.option("--unban", metavar="MODEL", help="Lift a ban.")
@click.option("--class", "within", metavar="CLASS", default="", help="With --ban or --unban: in this class alone.")
@click.option("--rollback", type=click.IntRange(0), metavar="VERSION", help="Hold the route at an earlier version.")
@click.option("--resume", is_flag=True, help="End a rollback.")
@json_option
@at_site
async def command(
    site: Site,
    route: str | None,
    everything: bool,
    history: bool,
    pin: tuple[str, str] | None,
    unpin: str | None,
    ban: str | None,
    unban: str | None,
    within: str,
    rollback: int | None,
    resume: bool,
    as_json: bool,
) -> None:
    if within and not (ban or unban):
        raise click.UsageError("--class goes with --ban or --unban.")
    async with AsyncClient.at(site) as client:
        store, settings = client.store, await client.settings()
        routes = _routes(settings, route)
        if pin or unpin or ban or unban or rollback is not None or resume:
            if len(routes) != 1:
                raise click.UsageError(f"Name the route: one of {', '.join(routes) or 'those with secondaries'}.")
            given = settings.routes[routes[0]]
            versions = {each.version: each.ways for each in await vetting_state.read_versions(store, routes[0])}
            for class_id in filter(None, (pin and pin[0], ban and within)):
                if not await vetting_state.read_classes(store, routes[0], [class_id]):
                    controls.known(class_id, "class", await vetting_state.read_classes(store, routes[0]))

            def change(now: Controls) -> Controls:
                now = controls.unban(now, unban, within) if unban else now
                now = controls.unpin(now, unpin) if unpin else now
                now = controls.ban(now, given, ban, within) if ban else now
                now = controls.pin(now, given, *pin) if pin else now
                now = controls.resume(now) if resume else now
                return now if rollback is None else controls.roll_back(now, rollback, versions)

            await _taken_up(store, routes[0], await vetting_state.change_controls(store, routes[0], change))
        if history:
            return await _print_history(store, routes, as_json)
        reports = [
            await route_report(store, settings, name, most=None if everything or as_json else 50) for name in routes
        ]
    if as_json:
        return print_reports(reports)
    for report in reports:
        print_report(report, every_way=everything, canaries=settings.routes[report.route].canaries)
    return None if reports else console.print("No route has `secondaries`, so there is nothing to vet.")


def _routes(settings: Settings, route: str | None) -> list[str]:
    if route and not settings.route(route).vetted:
        raise FleetError("invalid_request", f"The route {route!r} has no `secondaries`, so its primary serves all.")
    return [route] if route else [name for name, each in settings.routes.items() if each.vetted]


async def _taken_up(store: Store, route: str, stored: Controls) -> None:
    try:
        async with asyncio.timeout(_PATIENCE):
            while (await vetting_state.read_state(store, route)).controls < stored.serial:
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise FleetError(
            "not_ready", "Stored, but not in force until a vet worker runs: `modelfleet worker vet`."
        ) from None
    await asyncio.sleep(POLL)


async def _print_history(store: Store, routes: list[str], as_json: bool) -> None:
    histories = {route: await vetting_state.read_versions(store, route) for route in routes}
    if as_json:
        return print_json(histories)
    rows = []
    for route, versions in histories.items():
        for each, before in zip(versions, [*(earlier.ways for earlier in versions[1:]), {}], strict=False):
            moved = sorted(name for name in each.ways.keys() | before.keys() if each.ways.get(name) != before.get(name))
            said = [f"{name} to {each.ways.get(name, 'the primary')}" for name in moved[:3]] + ["..."] * (
                len(moved) > 3
            )
            when = datetime.fromtimestamp(each.at, UTC).strftime("%Y-%m-%d %H:%M:%S")
            rows.append((route, each.version, when, len(each.ways), ", ".join(said)))
    return console.print(table(("Route", "Version", "Time (UTC)", "Classes offloaded", "Change"), rows))
