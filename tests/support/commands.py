"""Commands run inside the test's own process, which spares an interpreter's start for each."""

import json

from click.testing import CliRunner

from modelfleet.cli.main import main


def run(site, *arguments, fails=False, input=None):
    """What the command prints."""
    env = site.environment | {"COLUMNS": "200"}
    done = CliRunner().invoke(main, list(map(str, arguments)), input=input, env=env, catch_exceptions=False)
    assert bool(done.exit_code) == fails, done.output
    return done.output


def report(site, *arguments):
    return json.loads(run(site, *arguments, "--json"))
