import pytest

from modelfleet.testing import Provider
from tests.support.fleet import Fleet

CONFIG = """
[limits]
lease = 3

[models.local]
adapter = "openai"
runtime = "local"
url = "{url}/v1"
model = "local"
concurrency = 2

[models.other]
adapter = "ollama"
runtime = "local"
url = "{url}"
model = "other"
concurrency = 8

[models.big]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "big"
price = {{ request = "0.01" }}

[routes.local]
primary = "local"

[routes.twin]
primary = "local"

[routes.other]
primary = "other"

[routes.big]
primary = "big"
boundary = "cloud"
budget = {{ limit = "1000" }}
"""


def script(provider):
    for name in ("local", "other", "big"):
        provider.model(name, reply=lambda request: request.prompt.upper())


@pytest.fixture(scope="module")
def running():
    with Provider() as provider:
        script(provider)
        with Fleet(CONFIG.format(url=provider.url)) as fleet:
            yield provider, fleet


@pytest.fixture
def provider(running):
    script(running[0])
    running[0].clear()
    return running[0]


@pytest.fixture
def fleet(running, provider):
    return running[1]


@pytest.fixture
def client(fleet):
    with fleet.client() as client:
        yield client
