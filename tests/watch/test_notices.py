import base64
import json
import os

import pytest
from celery import Celery
from celery.contrib.testing.worker import start_worker
from standardwebhooks import Webhook

from modelfleet import FleetError
from modelfleet.config.site import Site
from modelfleet.store.connection import address_of
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until
from tests.support.receiver import Receiver
from tests.support.servers import embedded_server

SECRET = "whsec_" + base64.b64encode(os.urandom(24)).decode()
SETTINGS = """
[models.small]
adapter = "openai"
runtime = "local"
url = "{provider}"
model = "small"

[routes.chat]
primary = "small"

[notices]
orders = {{ url = "{backend}/orders" }}
unsigned = {{ url = "{backend}/unsigned", secret_env = "NOT_SET" }}
shop = {{ task = "shop.job_ended", queue = "shop", broker_env = "SHOP_BROKER" }}
"""


@pytest.fixture(scope="module")
def backend():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    site = Site(None, tmp_path_factory.mktemp("shop"), None)
    with embedded_server(site):
        yield address_of(site).celery_settings()["broker_url"]


@pytest.fixture(scope="module")
def fleet(backend, broker):
    env = {"MODELFLEET_WEBHOOK_SECRET": SECRET, "SHOP_BROKER": broker}
    with Provider() as provider:
        provider.model("small")
        with Fleet(SETTINGS.format(provider=provider.url, backend=backend.url), env=env) as fleet:
            yield fleet


def posts_about(backend, job):
    return [post for post in backend.posts if json.loads(post.body)["data"]["id"] == job.id]


@pytest.mark.parametrize(
    ("options", "state", "error"),
    [
        ({}, "succeeded", None),
        ({"classification": "restricted", "validate": {"pattern": "never"}}, "failed", "validation_failed"),
    ],
)
def test_a_signed_webhook_tells_how_a_job_ended(fleet, backend, options, state, error):
    job = fleet.client().submit("chat", "Hello", notify="orders", **options)
    (post,) = until(lambda: posts_about(backend, job))
    told = Webhook(SECRET).verify(post.body, post.headers)
    model = None if error else "small"
    assert told["data"] == {
        "id": job.id,
        "state": state,
        "route": "chat",
        "model": model,
        "error": error,
        "cost": "0.00",
    }


def test_a_webhook_is_sent_again_until_it_is_accepted_and_follows_no_redirect(fleet, backend):
    backend.statuses += [500, 307]
    job = fleet.client().submit("chat", "Hello", notify="orders")
    until(lambda: len(posts_about(backend, job)) == 3 and not fleet.redis().exists("mf:feed:notify"))
    assert len({(post.path, post.headers["webhook-id"]) for post in posts_about(backend, job)}) == 1


def test_a_backends_own_celery_task_gets_the_id(fleet, broker):
    shop, heard = Celery(broker=broker, set_as_current=False), []

    @shop.task(name="shop.job_ended", shared=False)
    def job_ended(job):
        heard.append(job)

    with start_worker(shop, queues=["shop"], perform_ping_check=False):
        job = fleet.client().submit("chat", "Hello", notify="shop")
        assert until(lambda: heard) == [job.id]


def test_nothing_is_sent_unsigned_or_to_an_address_that_the_config_lacks(fleet, backend):
    with pytest.raises(FleetError, match="Did you mean 'orders'"):
        fleet.client().submit("chat", "Hello", notify="order")
    with pytest.raises(FleetError, match=r"fleet\.notify"):
        fleet.client().submit("chat", "Hello", notify=f"{backend.url}/other")
    job = fleet.client().submit("chat", "Hello", notify="unsigned")
    until(lambda: "NOT_SET_unset" in fleet.logs())
    assert not posts_about(backend, job)
