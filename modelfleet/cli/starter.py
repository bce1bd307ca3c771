"""The text of a first fleet.toml."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from modelfleet.probes.discovery import Found
from modelfleet.registry.list_prices import find_listing

FIRST_ROUTE = "chat"
_HEAD = "# modelfleet's settings. A running fleet takes up changes by itself, and `modelfleet doctor` checks them."
_EXAMPLE = f"""\
# No model server or API key was found. Start one and run `modelfleet init --force`, or fill this in:
#
# [models.local]
# adapter = "ollama"
# runtime = "local"
# url = "http://127.0.0.1:11434"
# model = "qwen3:4b"
#
# [routes.{FIRST_ROUTE}]
# primary = "local\""""


@dataclass(frozen=True)
class Cloud:
    adapter: str
    variable: str
    url: str
    model: str


_CLOUDS = (
    Cloud("openai", "OPENAI_API_KEY", "https://api.openai.com/v1", "gpt-4o-mini"),
    Cloud("anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com", "claude-haiku-4-5"),
)


def clouds_with_keys(environment: Mapping[str, str]) -> list[Cloud]:
    return [cloud for cloud in _CLOUDS if environment.get(cloud.variable)]


def starter(found: Sequence[Found], clouds: Sequence[Cloud]) -> str:
    """The largest local model serves the first route. Nothing local goes to the cloud unless a person says so."""
    names: dict[str, Found] = {}
    for model in sorted(found, key=lambda model: -model.size):
        names[_unused_name(model.model, {*names, *(cloud.model for cloud in clouds)})] = model
    local = [name for name, model in names.items() if model.local]
    embedders = [name for name in local if "embed" in name.lower()]
    talkers = [name for name in local if name not in embedders]
    parts = [*(_local_model(name, model) for name, model in names.items()), *map(_cloud_model, clouds)]
    if talkers:
        parts.append(_route(FIRST_ROUTE, talkers[0], talkers[1:]))
    for index, cloud in enumerate(clouds):
        name = cloud.adapter if talkers or index else FIRST_ROUTE
        guard = 'boundary = "cloud"\nbudget = { limit = "5.00", per = "day" }'
        parts.append(_route(name, cloud.model, talkers, guard))
    if embedders:
        parts.append(_route("embed", embedders[0], ()))
    return "\n\n".join([_HEAD, *(parts or [_EXAMPLE])]) + "\n"


def _unused_name(model: str, taken: set[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", model.rpartition("/")[2].removesuffix(":latest")).strip("-")[:60] or "model"
    return next(name for n in range(1, len(taken) + 2) if (name := stem if n == 1 else f"{stem}-{n}") not in taken)


def _table(header: str, **values: object) -> str:
    # JSON's strings and numbers are also TOML's, but for DEL.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items() if value)
    return "\n".join([f"[{header}]", *lines]).replace("\x7f", "\\u007f")


def _local_model(name: str, model: Found) -> str:
    table = _table(f"models.{name}", adapter=model.adapter, runtime="local", url=model.url, model=model.model)
    if model.local:
        return table
    caution = (
        "This server may pass requests on to the cloud. Use it as a local model only if you know that it does not."
    )
    return "\n".join(f"# {line}" for line in (caution, *table.split("\n")))


def _cloud_model(cloud: Cloud) -> str:
    listing = find_listing(cloud.url, cloud.model)
    table = _table(
        f"models.{cloud.model}",
        adapter=cloud.adapter,
        runtime="cloud",
        url=cloud.url,
        model=cloud.model,
        api_key_env=cloud.variable,
        context=listing and listing.context,
    )
    price = listing.setting if listing else '# price = { input = "", output = "" }'
    return f"{table}\n# USD per million tokens. Check it against the provider's own list.\n{price}"


def _route(name: str, primary: str, cheaper: Sequence[str], *more: str) -> str:
    lines = [_table(f"routes.{name}", primary=primary), *more]
    if cheaper:
        lines.append(f"# secondaries = {json.dumps(cheaper[-2:])}  # vetted on live traffic; they serve what they earn")
    return "\n".join(lines)
