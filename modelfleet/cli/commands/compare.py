"""Score two models on the same labelled set, and activate neither."""

import click
from msgspec import to_builtins

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, table
from modelfleet.cli.trials import SCORE_ROWS, benches_of, graded, print_misses, role_for, score_cells, trial_options
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.registry.grading import Example
from modelfleet.registry.suites import suite
from modelfleet.tasks.qualify import compare


@click.command()
@click.argument("models", nargs=2, metavar="MODEL MODEL")
@json_option
@at_site
@trial_options
async def command(
    site: Site,
    models: tuple[str, str],
    role: str | None,
    own: list[Example] | None,
    host: str | None,
    max_output: int,
    as_json: bool,
) -> None:
    if models[0] == models[1]:
        raise click.UsageError("Name two different models.")
    async with AsyncClient.at(site) as client:
        pair = [(await benches_of(client, model, host, max_output))[0] for model in models]
        examples = own or suite(role_for(pair[0], role))
        runs = [await graded(bench, examples) for bench in pair]  # in turn, so that neither slows the other
    confidence = pair[0].settings.qualification.confidence
    found = compare(runs[0], runs[1], confidence)
    better = None if found.better is None else models[found.better]
    if as_json:
        scores = {
            bench.name: to_builtins(run.score)
            | {"quality": run.score.quality, "host": bench.host, "detail": run.detail}
            for bench, run in zip(pair, runs, strict=True)
        }
        only_right = dict(zip(models, found.only_right, strict=True))
        print_json(
            {"examples": len(examples), "models": scores, "only_right": only_right, "better": better, "activated": []}
        )
        return
    rows = zip(SCORE_ROWS, *(score_cells(run.score) for run in runs), strict=True)
    console.print(table(("", *models), [*rows, ("alone right", *found.only_right)], title=f"{len(examples)} examples"))
    for model, run in zip(models, runs, strict=True):
        print_misses(model, run)
    verdict = f"{better} is better" if better else "Neither is shown to be better"
    console.print(f"{verdict}, at {confidence:.0%} confidence. Neither model was activated.")
