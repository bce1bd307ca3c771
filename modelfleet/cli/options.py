"""The options that commands share."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from modelfleet.config.site import Site

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def at_site(function: Callable[..., Any]) -> Callable[..., None]:
    """Add --config, --data and --redis, passed on as a `Site` in first place. The command may be a coroutine."""

    @click.option("--config", type=Path, help="The settings. [MODELFLEET_CONFIG, or ./fleet.toml]")
    @click.option("--data", type=Path, help="The folder of keys and stored jobs. [MODELFLEET_DATA, or ./.modelfleet]")
    @click.option("--redis", metavar="URL", help="The store. [MODELFLEET_REDIS_URL, or the embedded server]")
    @functools.wraps(function)
    def command(config: Path | None, data: Path | None, redis: str | None, **options: Any) -> None:
        work = function(Site.locate(config=config, data=data, redis=redis), **options)
        if inspect.iscoroutine(work):
            asyncio.run(work)

    return command
