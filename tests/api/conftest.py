from contextlib import ExitStack

import anthropic
import openai
import pytest

from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until

CONFIG = """
[models.cloud]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "cloud"
modalities = ["text", "image", "audio"]
context = 1000000
max_output = 100
price = {{ input = "1.00", output = "2.00" }}

[models.claude]
adapter = "anthropic"
runtime = "cloud"
url = "{url}"
model = "claude"
context = 200000
price = {{ request = "0.01" }}

[models.local]
adapter = "openai"
runtime = "local"
url = "{url}/v1"
model = "local"
concurrency = 1

[routes.cloud]
primary = "cloud"
boundary = "cloud"
retries = 0

[routes.claude]
primary = "claude"
boundary = "cloud"

[routes.local]
primary = "local"

[routes.either]
primary = "cloud"
fallbacks = ["local"]
boundary = "cloud"
retries = 0

[routes.approved]
primary = "claude"
boundary = "cloud"
approve_above = "0.001"

[limits]
lease = 2
"""


def _script(provider):
    for name in ("cloud", "claude", "local"):
        provider.model(name, reply=lambda request: f"echo {request.prompt[:100]}")


@pytest.fixture(scope="module")
def running():
    with Provider() as provider:
        _script(provider)
        with Fleet(CONFIG.format(url=provider.url)) as fleet:
            yield fleet, provider


@pytest.fixture
def provider(running):
    """Its models echo the prompt, unless a test scripts them anew."""
    provider = running[1]
    provider.clear()
    yield provider
    for model in provider.models.values():
        if model.hold:
            model.hold.set()
    _script(provider)


@pytest.fixture
def fleet(running, provider):
    return running[0]


@pytest.fixture
def http(fleet):
    return fleet.http()


@pytest.fixture
def client_of(fleet):
    """The official OpenAI client, as a team would set it up, for any key."""
    with ExitStack() as clients:
        yield lambda key: clients.enter_context(openai.OpenAI(base_url=f"{fleet.url}/v1", api_key=key))


@pytest.fixture
def gpt(fleet, client_of):
    return client_of(fleet.api_key)


@pytest.fixture
def claude(fleet):
    with anthropic.Anthropic(base_url=fleet.url, api_key=fleet.api_key) as client:
        yield client


@pytest.fixture
def configured(fleet):
    """Add lines to `[limits]` for one test, and wait until `in_force()` shows that the front has them."""
    before = fleet.site.config.read_text()

    def configure(lines, in_force):
        fleet.configure(before + lines)
        until(in_force)
        undo.callback(until, lambda: not in_force())
        undo.callback(fleet.configure, before)

    with ExitStack() as undo:
        yield configure
