"""Measure a model in a role, on each host that runs it.

It runs the role's suite, or your own labelled examples. The result is kept, and activates nothing.
"""

import click
from msgspec import to_builtins

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, table
from modelfleet.cli.trials import SCORE_ROWS, benches_of, graded, print_misses, role_for, score_cells, trial_options
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.registry.grading import Example
from modelfleet.registry.suites import suite
from modelfleet.tasks.qualify import record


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
    reports = []
    async with AsyncClient.at(site) as client:
        for bench in await benches_of(client, model, host, max_output):
            role = role_for(bench, role)
            run = await graded(bench, own or suite(role))
            result, kept = await record(bench, role, own, run)
            reports.append(to_builtins(result) | {"host": bench.host, "quality": run.score.quality, "kept": kept})
            if as_json:
                continue
            policy = bench.settings.qualification
            console.print(f"{model} on {bench.host}, as {role}: {result.verdict}", style="bold")
            console.print(table(("measure", "result"), zip(SCORE_ROWS, score_cells(run.score), strict=True)))
            console.print(f"To qualify, the {policy.confidence:.0%} interval must lie above {policy.pass_mark:.0%}.")
            print_misses(model, run)
            if not kept:
                console.print("The earlier result stands.")
            elif result.verdict == "qualified" and role not in bench.model.roles:
                console.print(f'To activate it, add "{role}" to `roles` under [models.{model}].')
    if as_json:
        print_json(reports)
