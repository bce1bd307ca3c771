"""What can be checked of every page without a fleet: its links, settings and commands."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

from modelfleet.cli.main import main
from modelfleet.config.models import ModelSettings
from modelfleet.config.settings import Settings
from tests.support.docs import commands, examples
from tests.support.fleet import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
ANY_MODEL = {"adapter": "openai", "runtime": "local", "url": "http://127.0.0.1:1/v1", "model": "any"}
pytestmark = pytest.mark.parametrize("page", PAGES)


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(ROOT / page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def serving(route):
    return {"primary": "any", "fallbacks": list(route.get("scopes", ()))} | route


def completed(given):
    """An excerpt of a fleet.toml, with the least that makes it a whole one."""
    if not given.keys() <= Settings.model_fields.keys():
        given = {"models" if given.keys() <= ModelSettings.model_fields.keys() else "routes": {"any": given}}
    models = {
        name: model if "adapter" in model else ANY_MODEL | model for name, model in given.get("models", {}).items()
    }
    routes = {
        name: route if route.keys() & {"primary", "role", "consult"} else serving(route)
        for name, route in given.get("routes", {}).items()
    }
    named = re.findall(r'"([A-Za-z][\w.-]*)"', json.dumps(routes))
    return given | {"models": dict.fromkeys(named, ANY_MODEL) | models, "routes": routes}


def test_settings_are_valid(page):
    for given in map(tomllib.loads, examples(page, "toml")):
        if "project" not in given:  # a plug-in's pyproject.toml
            Settings.model_validate(completed(given))


def test_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands(page):
        for name in filter(re.compile(r"[\w-]+\.(csv|jsonl?)").fullmatch, words):
            Path(name).touch()
        command, context = main, click.Context(main)
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            _, command, words = command.resolve_command(context, words)
        command.make_context(page, words).close()


def options_of(command):
    inner = command.commands.values() if isinstance(command, click.Group) else ()
    own = (name for option in command.params for name in (*option.opts, *option.secondary_opts))
    return {"--help", *own}.union(*map(options_of, inner))


def test_commands_and_options_named_in_the_text_exist(page):
    for line in re.findall(r"`modelfleet ([a-z][^`]*)`", prose(ROOT / page)):
        name, *words = shlex.split(line)
        command = main.get_command(click.Context(main), name)
        assert command and {word for word in words if word.startswith("--")} <= options_of(command), line
