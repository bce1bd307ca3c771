"""What `qualify`, `compare` and `certify` share."""

import contextlib
import functools
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import click
from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress

from modelfleet.cli.output import console, printable
from modelfleet.client import AsyncClient
from modelfleet.client.batches.inputs import Input
from modelfleet.config.base import Role
from modelfleet.registry.grading import Example
from modelfleet.registry.qualification import Score
from modelfleet.tasks.bench import Bench, Graded, benches
from modelfleet.tasks.examples import read_examples

SCORE_ROWS = ("quality", "interval", "no whole answer", "first token", "throughput", "memory", "energy", "cost")
_QUOTED = reprlib.Repr()
_QUOTED.maxstring = 80


def trial_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes on `role`, `own` (the user's examples, or None), `host` and `max_output`."""

    @click.option(
        "--role", type=click.Choice(get_args(Role), case_sensitive=False), help="[the model's first, or fast]"
    )
    @click.option("--examples", type=Path, help="Your own labelled set, as JSONL or CSV, in place of the role's suite.")
    @click.option("--column", default="prompt", show_default=True, help="The set's column of prompts.")
    @click.option("--answer", metavar="REGEX", help="The part of a reply to grade: the first group of the last match.")
    @click.option("--host", help="Run on this host only.")
    @click.option("--max-output", type=click.IntRange(1), default=512, show_default=True, help="Tokens for an answer.")
    @functools.wraps(function)
    def command(*given: Any, examples: Path | None, column: str, answer: str | None, **options: Any) -> Any:
        if answer and not examples:
            raise click.UsageError("--answer goes with --examples.")
        try:
            re.compile(answer or "")
        except re.error as error:
            raise click.BadParameter(f"not a regular expression: {error}", param_hint="--answer") from None
        own = examples and read_examples(Input(examples, route="-", column=column), options["role"], answer)
        return function(*given, own=own, **options)

    return command


async def benches_of(client: AsyncClient, model: str, host: str | None, max_output: int) -> list[Bench]:
    with progress(f"Waiting for {model}", None):
        found = await benches(client, model, host, max_output)
    if found[0].model.needs_approval:
        click.echo(f"{model} needs an approval for each job: see `modelfleet approvals`.", err=True)
    return found


def role_for(bench: Bench, given: str | None) -> str:
    return given or next(iter(bench.model.roles), "fast")


@contextlib.contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yields a function that advances the bar, and may retitle it."""
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        bar = bars.add_task(title, total=total)
        yield lambda step=None: bars.update(bar, advance=1, description=step and f"{title}: {step}")


async def graded(bench: Bench, examples: Sequence[Example]) -> Graded:
    with progress(f"{bench.name} on {bench.host}", len(examples)) as advance:
        run = await bench.grade(examples, advance)
    if not run.score.graded:
        raise click.ClickException(printable(f"{bench.name} on {bench.host} gave nothing to grade: {run.detail}"))
    return run


def print_misses(model: str, run: Graded) -> None:
    """A low score is as often the set's fault as the model's: another date format, or a wordy answer."""
    for miss in run.misses:
        expected, given = map(_QUOTED.repr, (miss.expected, miss.given))
        console.print(f"Example {miss.example} expects {expected}, and {model} gave {given}.")
    if run.detail:
        console.print(printable(f"No whole answer from {model}: {run.detail}"))


def score_cells(score: Score) -> list[str]:
    """One for each of SCORE_ROWS."""

    def shown(value: float | None, form: str) -> str:
        return "unknown" if value is None else form.format(value)

    return [
        f"{shown(score.quality, '{:.1%}')} ({score.right} of {score.graded})",
        f"{score.low:.1%} to {score.high:.1%}",
        str(score.failed),
        shown(score.first_token, "{:.3f} s"),
        shown(score.throughput, "{:.1f} tokens/s"),
        decimal(score.memory) if score.memory else "unknown",
        shown(score.energy, "{:.3g} mWh each"),
        f"${score.cost}",
    ]
