"""Show jobs, queues, hosts, routes and money."""

import asyncio
from contextlib import suppress

import click
from msgspec import to_builtins
from msgspec.structs import asdict
from rich.console import Group
from rich.live import Live

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, printable, table
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.domain.money import format_money
from modelfleet.tasks.overview import Overview, RouteView, overview
from modelfleet.telemetry.wording import dollars, duration, percent, words

_EVERY = 1.0  # seconds


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, print it each second.")
@json_option
@at_site
async def command(site: Site, watch: bool, as_json: bool) -> None:
    async with AsyncClient.at(site) as fleet:
        with suppress(asyncio.CancelledError):
            if watch and console.is_terminal and not as_json:
                await _watch(fleet)
            while True:
                seen = await overview(fleet)
                print_json(_as_json(seen)) if as_json else console.print(_drawn(seen))
                if not watch:
                    return
                await asyncio.sleep(_EVERY)


async def _watch(fleet: AsyncClient) -> None:
    """Outlasts an outage, which is when it is most wanted."""
    with Live(console=console, auto_refresh=False, screen=True) as live:
        while True:
            try:
                live.update(_drawn(await overview(fleet)), refresh=True)
            except FleetError as error:
                live.update(printable(error.message), refresh=True)
            await asyncio.sleep(_EVERY)


def _drawn(seen: Overview) -> Group:
    jobs = ", ".join(f"{count:,} {words(state)}" for state, count in seen.jobs.items() if count)
    models = (
        (
            *(model.name, model.runtime, words(model.exclusion or "ready"), f"{model.running}/{model.slots}"),
            *(f"{sum(model.waiting.values()):,}", duration(model.oldest or None)),
            *(duration(model.seconds), percent(model.failing)),
        )
        for model in seen.models
    )
    hosts = (
        (
            host.name + (" (draining)" if host.draining else ""),
            ", ".join(role if count == 1 else f"{count} {role}" for role, count in host.roles.items()) or "silent",
            ", ".join(model for model, state in host.models.items() if state == "ready") or None,
            percent(host.pressure),
        )
        for host in seen.hosts
    )
    routes = (
        (
            *(route.name, route.serves, f"{route.jobs['succeeded']:,}", f"{route.jobs['failed']:,}"),
            dollars(route.spent),
            route.vetting and dollars(route.vetting.totals.saved),
            route.vetting and f"{route.vetting.totals.offloaded:,}",
        )
        for route in seen.routes
    )
    budgets = [(b.route or "(fleet)", b.per, dollars(b.limit), dollars(b.spent), dollars(b.held)) for b in seen.budgets]
    return Group(
        f"Jobs: {jobs or 'none yet'}\nSpent {dollars(seen.spent)}, saved {dollars(seen.saved)}\n",
        table(("Model", "Runtime", "State", "Running", "Waiting", "Oldest", "Run time", "Failing"), models),
        "",
        table(("Host", "Workers", "Serves", "Pressure"), hosts) if seen.hosts else "No worker is running.",
        "",
        table(("Route", "Served by", "Succeeded", "Failed", "Spent", "Saved", "Offloaded"), routes),
        *(("", table(("Budget", "Per", "Limit", "Spent", "Held"), budgets)) if budgets else ()),
    )


def _as_json(seen: Overview) -> Json:
    def exact(view: Json, *amounts: str) -> Json:
        return view | {name: None if view[name] is None else format_money(view[name]) for name in amounts}

    def summed(route: RouteView) -> Json:
        """`modelfleet plan` has the rest of what vetting knows."""
        totals = route.vetting and route.vetting.totals
        view = {name: value for name, value in asdict(route).items() if name != "vetting"}
        return view | {"saved": totals and totals.saved, "offloaded": totals and totals.offloaded}

    return {
        "time": seen.time,
        "jobs": seen.jobs,
        "spent": format_money(seen.spent),
        "saved": format_money(seen.saved),
        "models": to_builtins(seen.models),
        "hosts": to_builtins(seen.hosts),
        "routes": [exact(summed(route), "spent", "saved") for route in seen.routes],
        "budgets": [exact(asdict(budget), "limit", "spent", "held") for budget in seen.budgets],
    }
