import os

import pytest

from modelfleet.config.site import Site

# No test may find the developer's own fleet, collector or paid keys.
for name in list(os.environ):
    if name.startswith(("MODELFLEET_", "OTEL_", "OPENAI_", "ANTHROPIC_", "OLLAMA_")) or name.endswith("_API_KEY"):
        del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    from tests.support.fleet import Fleet

    report = yield
    if report.failed:
        report.sections += [("The fleet's log", fleet.logs()[-8000:]) for fleet in Fleet.live]
    return report


@pytest.fixture
def site(tmp_path):
    """A private store, running, and one machine's secrets. It has no workers, and no fleet.toml yet."""
    from modelfleet.store.secrets import Secrets
    from tests.support.servers import embedded_server

    site = Site(tmp_path / "fleet.toml", tmp_path / "data", None)
    Secrets.ensure(site)
    with embedded_server(site):
        yield site


@pytest.fixture
async def store(site):
    from modelfleet.store.connection import Store

    store = await Store.open(site)
    yield store
    await store.close()


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """A real Ollama at `.url` that serves `modelfleet.demo.ollama.SMALL`. Its tags outlive the run: change none."""
    from modelfleet.demo.ollama import SMALL, ollama_server

    with ollama_server(tmp_path_factory.mktemp("ollama") / "log") as server:
        server.provide(SMALL)
        yield server
