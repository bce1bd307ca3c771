"""Write a fleet.toml for the model servers and API keys that are found.

Looks for Ollama, llama-server, vLLM and LM Studio at their usual ports on this machine, and for OPENAI_API_KEY and
ANTHROPIC_API_KEY. It calls no cloud API, and writes the names of those variables, never their values.
"""

import os
import tomllib

import click

from modelfleet.cli.options import at_site
from modelfleet.cli.output import console, printable
from modelfleet.cli.starter import FIRST_ROUTE, clouds_with_keys, starter
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.probes.discovery import USUAL_ADDRESSES, Found, discover


@click.command()
@click.option("--url", "urls", multiple=True, help="Look at this server instead of the usual ports. May be repeated.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@at_site
def command(site: Site, urls: tuple[str, ...], force: bool) -> None:
    if site.config.exists() and not force:
        raise FleetError("conflict", f"{site.config} exists. Pass --force to replace it")
    found: list[Found] = []
    for url in dict.fromkeys(urls or USUAL_ADDRESSES):
        models = discover(url)
        if urls and not models:
            raise FleetError("not_found", f"No model is listed at {url}. Start that server, and give it a model")
        found += models
    clouds = clouds_with_keys(os.environ)
    text = starter(found, clouds)
    try:
        site.config.parent.mkdir(parents=True, exist_ok=True)
        site.config.write_text(text, encoding="utf-8")
    except OSError as error:
        raise FleetError("invalid_config", f"Cannot write {site.config}: {error.strerror}") from None
    for model in found:
        doubt = "" if model.local else ", left commented out: it may be passed on to the cloud"
        console.print(printable(f"Found {model.model} at {model.url}{doubt}"), soft_wrap=True)
    for cloud in clouds:
        console.print(f"Found {cloud.variable}")
    if FIRST_ROUTE in tomllib.loads(text).get("routes", {}):
        step = f'Next: `modelfleet up`, and in another terminal `modelfleet ask {FIRST_ROUTE} "Hello"`'
    else:
        step = "It has no chat model yet: add one, or start Ollama or set an API key and run `modelfleet init --force`"
    console.print(f"Wrote {site.config}. {step}", soft_wrap=True)
