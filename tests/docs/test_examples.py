"""The pages' examples, run as they are written against the fleet of docs/configuration.md.

tests/deploy/test_guide.py follows docs/deploy.md, and tests/api runs the official clients' examples.
"""

import json
import re
import shutil
import subprocess

import pytest

from modelfleet.testing import Provider
from tests.support.commands import run
from tests.support.docs import commands, examples
from tests.support.fleet import Fleet, until
from tests.support.receiver import Receiver

ANSWER = '{"label": "refund"}'
ROUTES = '[routes.contracts]\nprimary = "small"\n[routes.echo]\nprimary = "echo"\n'
KEYS = {"OPENAI_API_KEY": "simulated", "MODELFLEET_WEBHOOK_SECRET": "whsec_" + "A" * 32}
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")


def example(page, language, having=""):
    return next(block for block in examples(f"docs/{page}.md", language) if having in block)


@pytest.fixture(scope="module")
def backend():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def fleet(backend):
    with Provider(reply=ANSWER) as provider:
        provider.model("qwen3:4b", reply=ANSWER)
        parts = (example("configuration", "toml"), example("adapters", "toml", "echo"), example("monitoring", "toml"))
        settings = re.sub(r"http://127.0.0.1:11434|https://api.openai.com", provider.url, "".join(parts) + ROUTES)
        fleet = Fleet(settings.replace("https://shop.example", backend.url), env=KEYS)
        (fleet.folder / "my_models.py").write_text(example("adapters", "python", "def echo"))
        with fleet:
            yield fleet


@pytest.fixture
def here(fleet, monkeypatch):
    """As a user who stands in the fleet's folder."""
    monkeypatch.chdir(fleet.folder)
    for name, value in fleet.site.environment.items():
        monkeypatch.setenv(name, value)
    return fleet.folder


def test_the_client(here, capsys):
    exec(example("python", "python"), {})
    assert capsys.readouterr().out.count(ANSWER) == 4


def test_a_document(fleet):
    names = {"fleet": fleet.client(), "text": "1. Liability\nNone."}
    exec(example("documents", "python", "documents="), names)
    assert names["job"].result(60).model == "small"


def test_a_python_model(fleet):
    assert fleet.client().submit("echo", "Hello").result(60).text == "> Hello"


def test_the_test_provider():
    names = {}
    exec(example("adapters", "python", "Provider"), names)
    assert "big" in names["provider"].models


def test_a_notice(fleet, backend):
    exec(example("monitoring", "python"), {"fleet": fleet.client(), "text": "Hello"})
    told, shown = json.loads(until(lambda: backend.posts)[0].body), json.loads(example("monitoring", "json"))
    assert (told["type"], told["data"].keys()) == (shown["type"], shown["data"].keys())


@pytest.mark.parametrize("page", ["batches", "hosts", "http", "money", "routing", "security"])
def test_commands(fleet, here, page):
    (here / "tickets.csv").write_text("prompt,label\nRefund me,refund\nWhere is it?,delivery\n")
    (here / "request.json").write_text('{"model": "support", "messages": [{"role": "user", "content": "Hello"}]}')
    job = fleet.client().submit("support", "Hello").result(60)
    lines = commands(f"docs/{page}.md")
    assert lines
    for words in lines:
        run(fleet.site, *(job.id if word == "JOB" else word for word in words))


@needs_promtool
def test_prometheus_accepts_the_scrape_and_the_query(tmp_path):
    (tmp_path / "scrape.yml").write_text(example("monitoring", "yaml"))
    subprocess.run(["promtool", "check", "config", "--syntax-only", tmp_path / "scrape.yml"], check=True)
    rule = {"record": "demand", "expr": example("monitoring", "promql")}
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "docs", "rules": [rule]}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yml"], check=True)
