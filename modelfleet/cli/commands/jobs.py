"""List jobs, or show, cancel, retry or erase one."""

from typing import get_args

import click

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, moment, print_json, table
from modelfleet.client import AsyncClient
from modelfleet.client.results import job_json
from modelfleet.config.parsing import nearest
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import FINAL_STATES, Json, State
from modelfleet.domain.money import format_money
from modelfleet.store import activity
from modelfleet.store.record import Standing

_ACTIONS = ("list", "show", "cancel", "retry", "erase")


@click.command()
@click.argument("action", metavar=f"[{'|'.join(_ACTIONS)}]", default="list")
@click.argument("job", required=False)
@click.option(
    "--state", type=click.Choice(get_args(State), case_sensitive=False), help="List only those in this state."
)
@click.option("--route", help="List only those of this route.")
@click.option("--all", "everything", is_flag=True, help="Also list the fleet's own jobs, such as vetting's.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@json_option
@at_site
async def command(
    site: Site,
    action: str,
    job: str | None,
    state: str | None,
    route: str | None,
    everything: bool,
    limit: int,
    as_json: bool,
) -> None:
    if job is None and action.startswith("job_"):
        action, job = "show", action
    if action not in _ACTIONS:
        raise click.UsageError(f"{action[:100]!r} is no action{nearest(action, _ACTIONS)}")
    if (job is None) != (action == "list"):
        raise click.UsageError("`list` takes no job." if job else f"`{action}` needs a job's id.")
    async with AsyncClient.at(site) as fleet:
        await fleet.store.greet()
        if job is None:
            _print_list(await _list(fleet, state, route, everything, limit), as_json)
        elif action == "show":
            print_json(await _show(fleet, job.strip()))
        else:
            done = await _act(fleet, action, job.strip())
            print_json(done) if as_json else click.echo(done["message"])


async def _show(fleet: AsyncClient, job_id: str) -> Json:
    result, record = await fleet.job(job_id).status(), await fleet.job(job_id).record()
    nodes = {
        node: {"trigger": outcome.trigger, "cost": format_money(outcome.cost), "artifact": record.artifact(node)}
        for node, outcome in record.outcomes.items()
    }
    return job_json(result) | {"request": record.content(), "nodes": nodes, "workers_lost": record.standing.losses}


async def _act(fleet: AsyncClient, action: str, job_id: str) -> Json:
    job = fleet.job(job_id)
    if action == "cancel":
        state = (await job.cancel()).state
        return {"id": job_id, "state": state, "message": f"{job_id}: {state}"}
    if action == "erase":
        erased = await job.erase()
        return {"id": job_id, "erased": erased, "message": f"Erased {job_id}, and {erased - 1} that came from it"}
    record = await job.record()
    if record.state not in ("failed", "cancelled") or record.job.purpose != "live":
        raise FleetError(
            "conflict", f"Only a caller's failed or cancelled job is sent again; this one is {record.state}."
        )
    content, old = record.content(), record.job
    body = content.body | {"fleet": content.options}
    again = await fleet.enqueue(body, kind=old.kind, key=record.key, boundary=old.boundary, parent=old.id)
    return {"id": again.id, "message": f"Sent again as {again.id}"}


async def _list(
    fleet: AsyncClient, state: str | None, route: str | None, everything: bool, limit: int
) -> list[Standing]:
    found: list[Standing] = []
    if route and not any(name[:2] == ("jobs", route) for name in await activity.counts(fleet.store)):
        (await fleet.settings()).route(route)  # a misspelt name must not read as "no jobs"
    for ended in [state in FINAL_STATES] if state else [False, True]:
        async for job in activity.jobs(fleet.store, ended=ended, state=state or "", route=route or ""):
            if everything or job.purpose == "live":
                found.append(job)
            if len(found) == limit:
                return found
    return found


def _print_list(jobs: list[Standing], as_json: bool) -> None:
    rows = [
        {
            "id": job.id,
            "created": moment(job.created / 1000),
            "route": job.route,
            "state": job.state,
            "model": job.model,
            "cost": format_money(int(job.cost)),
            "error": job.code,
        }
        for job in jobs
    ]
    if as_json:
        print_json(rows)
    else:
        console.print(table(list(rows[0]), [list(row.values()) for row in rows]) if rows else "No jobs.")
