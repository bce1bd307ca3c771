"""Plans at work in a real fleet, whose cloud is a server that logs every byte."""

import json
import threading
import uuid

import pytest

from modelfleet.testing import Fault, Provider
from tests.support.fleet import Fleet, until

CONFIG = """
[models.own]
adapter = "openai"
runtime = "local"
url = "{own}"
model = "own"
roles = ["fast"]
quality = {{ fast = 0.9 }}

[models.twin]
adapter = "openai"
runtime = "local"
url = "{own}"
model = "twin"

[models.rented]
adapter = "openai"
runtime = "cloud"
url = "{cloud}"
model = "rented"
price = {{ request = "0.01" }}
context = 100000
roles = ["fast"]

[models.untimed]
adapter = "openai"
runtime = "cloud"
url = "{cloud}"
model = "untimed"
price = {{ request = "0.01" }}

[routes.prompt]
primary = "untimed"
boundary = "cloud"
max_latency = 600

[routes.spills]
primary = "own"
fallbacks = ["rented"]
boundary = "cloud"
cloud_fallback = "allow"
retries = 1
validate = {{ pattern = "Hello" }}

[routes.rents]
primary = "rented"
fallbacks = ["own"]
boundary = "cloud"

[routes.reviewed]
primary = "own"
validate = {{ review = "rented" }}
boundary = "cloud"
cloud_fallback = "allow"

[routes.vetted]
primary = "own"
secondaries = ["rented", "twin"]
judge = "rented"
boundary = "cloud"
cloud_fallback = "allow"

[routes.asks]
primary = "own"
fallbacks = ["rented"]
boundary = "cloud"

[routes.thrifty]
primary = "rented"
boundary = "cloud"
budget = {{ limit = "0.015" }}

[routes.quick]
role = "fast"
policy = "fastest"
boundary = "cloud"

[routes.green]
role = "fast"
policy = "greenest"
boundary = "cloud"
"""


@pytest.fixture(scope="module")
def servers():
    with Provider() as own, Provider() as cloud:
        for name in ("own", "twin"):
            own.model(name)
        yield own, cloud


@pytest.fixture(scope="module")
def fleet(servers):
    with Fleet(CONFIG.format(own=servers[0].url, cloud=servers[1].url)) as running:
        yield running


@pytest.fixture
def own(servers):
    return servers[0].model("own")


@pytest.fixture
def cloud(servers):
    return servers[1]


@pytest.fixture
def secret(cloud):
    """Text that must not have reached the cloud by the end of the test."""
    text = f"merger-{uuid.uuid4().hex}"
    yield text
    assert text.encode() not in cloud.received


def request(route, text, **fields):
    return {"model": route, "messages": [{"role": "user", "content": text}]} | fields


def ask(fleet, route, text, /, **fields):
    return fleet.http().post("/v1/chat/completions", json=request(route, text, **fields))


def explanation(fleet, reply):
    return fleet.http().get(f"/v1/jobs/{reply.headers['x-modelfleet-job']}/explanation").json()


def codes(told):
    return {exclusion["model"]: exclusion["code"] for exclusion in told["exclusions"]}


CONFIDENTIAL = {"fleet": {"classification": "confidential"}}


@pytest.mark.parametrize("trouble", ["fallback", "overflow", "invalid"])
@pytest.mark.parametrize("label", ["confidential", "restricted"])
def test_what_sends_other_text_to_the_cloud_does_not_send_a_secret(fleet, own, cloud, secret, trouble, label):
    if trouble == "invalid":
        own.reply = "Not a greeting"
    else:
        own.fault = "overflow" if trouble == "overflow" else "server_error"
    assert ask(fleet, "spills", secret, fleet={"classification": label}).is_error
    harmless = uuid.uuid4().hex
    assert ask(fleet, "spills", harmless).headers["x-modelfleet-model"] == "rented"
    assert harmless.encode() in cloud.received
    own.fault, own.reply = None, "Hello"
    until(lambda: ask(fleet, "spills", "Well again?", **CONFIDENTIAL).is_success)  # resets the breaker's count


@pytest.mark.parametrize(
    "fields",
    [
        {"fallbacks": ["rented"]} | CONFIDENTIAL,
        {"fleet": {"classification": "confidential", "fallbacks": ["rented"]}},
        {"fleet": {"classification": "confidential", "boundary": "cloud"}},
        {"fleet": {"classification": "confidential", "validate": {"review": "rented"}}},
    ],
)
def test_a_request_cannot_name_its_way_to_the_cloud(fleet, own, secret, fields):
    own.fault = "overflow"
    assert ask(fleet, "spills", secret, **fields).is_error


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"fleet": {"classification": "confidental"}}, "confidential"),
        ({"fleet": {"clasification": "confidential"}}, "classification"),
        ({"fleet": "confidential"}, "fleet"),
        ({"flet": {"classification": "confidential"}}, "flet"),
        ({"classification": "confidential"}, "classification"),
    ],
)
def test_a_misspelt_label_is_refused(fleet, own, secret, fields, hint):
    reply = ask(fleet, "rents", secret, **fields)
    assert reply.status_code == 400
    assert hint in reply.json()["error"]["message"]


def test_a_secret_skips_a_cloud_primary(fleet, own, secret):
    reply = ask(fleet, "rents", secret, **CONFIDENTIAL)
    assert reply.headers["x-modelfleet-model"] == "own"
    told = explanation(fleet, reply)
    assert (told["rule"], told["boundary"], codes(told)) == ("fallback", "fleet", {"rented": "outside_boundary"})


def test_a_cloud_reviewer_sees_no_secret_and_none_is_served_unreviewed(fleet, own, secret):
    assert ask(fleet, "reviewed", secret, **CONFIDENTIAL).json()["error"]["code"] == "no_eligible_provider"


def test_vetting_replays_a_secret_only_within_its_boundary(fleet, servers, own, cloud, secret):
    def replayed(server, model, text):
        return any(text in call.prompt for call in server.calls(model))

    def send_until(text, done, **fields):
        numbers = iter(range(10**6))
        until(lambda: ask(fleet, "vetted", f"Greet the owner of {text} {next(numbers)}", **fields) and done())

    send_until(secret, lambda: replayed(servers[0], "twin", secret), **CONFIDENTIAL)
    harmless = uuid.uuid4().hex
    send_until(harmless, lambda: replayed(cloud, "rented", harmless))


def test_an_explanation_shows_what_ran_and_holds_no_content(fleet, servers, own, secret):
    replies = [Fault("server_error"), f"Hello {secret}"]
    own.reply = lambda request: replies.pop(0) if request.prompt == secret else "Hello"
    job = fleet.client().submit("spills", secret, label=secret)
    job.result(60)
    text, told = fleet.cli("explain", job.id).stdout, fleet.json("explain", job.id)
    ran = {node["id"]: node["outcome"]["trigger"] for node in told["plan"]["nodes"] if "outcome" in node}
    assert ran == {"try1": "transient", "try2": "ok", "try2.validate": "ok"}
    assert (told["plan"]["dearest_cost"], told["cost"], told["plan"]["fallbacks"]) == ("0.01", "0.00", ["rented"])
    assert "try3: fallback, rented (cloud), at most 0.01 USD" in text
    for private in (secret, str(fleet.folder), fleet.api_key, *(server.url for server in servers)):
        assert private not in text + json.dumps(told)


def test_a_dry_run_sends_nothing_and_matches_the_job(fleet, servers, own, secret):
    dry = fleet.http().post("/v1/explanations", json=request("asks", secret)).json()
    assert [(approval["subject"], approval["state"]) for approval in dry["approvals"]] == [("cloud", "needed")]
    assert "cloud: needed" in fleet.cli("explain", "asks", secret).stdout
    assert secret.encode() not in servers[0].received

    held = explanation(fleet, ask(fleet, "asks", secret))
    assert (held["state"], held["approvals"][0]["state"]) == ("awaiting_approval", "pending")
    assert held["fingerprints"] == dry["fingerprints"]


def test_a_small_budget_drops_retries_and_says_so(fleet):
    told = explanation(fleet, ask(fleet, "thrifty", "Hello"))
    assert (told["state"], told["dropped"]) == ("succeeded", [{"node": "retry of rented", "code": "over_budget"}] * 2)
    refused = ask(fleet, "thrifty", "Hello")
    assert (refused.status_code, codes(explanation(fleet, refused))) == (402, {"rented": "over_budget"})


def test_a_free_local_model_loses_on_speed_and_on_energy(fleet, own):
    own.first_token = 1.0

    def loses_on_speed():
        ask(fleet, "spills", "Time it")
        ask(fleet, "rents", "Time it")
        return ask(fleet, "quick", "Hurry").headers["x-modelfleet-model"] == "rented"

    until(loses_on_speed)
    assert "prefers rented to own on usual latency" in explanation(fleet, ask(fleet, "quick", "Hurry"))["reason"]
    assert "prefers rented to own on usual energy" in explanation(fleet, ask(fleet, "green", "Save"))["reason"]


def test_a_backlog_counts_as_latency_for_those_who_would_wait_behind_it(servers):
    own, cloud = servers
    config = CONFIG.format(own=own.url, cloud=cloud.url).replace('model = "own"', 'model = "own"\nconcurrency = 1')
    config += '[routes.limited]\nprimary = "own"\nretries = 0\nmax_latency = 60'
    with Fleet(config) as fleet:
        client = fleet.client()
        own.model("own", first_token=0.1)
        ask(fleet, "spills", "Time it")
        until(lambda: client.submit("limited", "Hello").wait(60).state == "succeeded")
        own.model("own", hold=(hold := threading.Event()))
        backlog = [client.submit("limited", "Hello") for _ in range(100)]

        def forecast(**options):
            body = {"model": "limited", "messages": [{"role": "user", "content": "Hi"}], "fleet": options}
            return fleet.http().post("/v1/explanations", json=body).json()

        until(lambda: forecast()["plan"]["latency"] > 20 * forecast(priority="high")["plan"]["latency"])
        limit = 10 * forecast(priority="high")["plan"]["latency"]
        assert "over_max_latency" in json.dumps(forecast(max_latency=limit))
        hold.set()
        assert {job.wait(60).state for job in backlog} == {"succeeded"}


def test_a_model_that_was_never_timed_meets_no_latency_limit_until_it_is(fleet):
    assert "latency_unknown" in ask(fleet, "prompt", "Hello").json()["error"]["message"]
    fleet.cli("qualify", "untimed", check=False)
    until(lambda: ask(fleet, "prompt", "Hello").is_success)


def test_explain_names_what_is_wrong_with_its_arguments(fleet):
    assert "job" in fleet.cli("explain", "job_missing", check=False).stderr.lower()
    assert "Did you mean 'rents'" in fleet.cli("explain", "rent", "Hello", check=False).stderr
    assert "JSON" in fleet.cli("explain", "--request", "-", input="{", check=False).stderr
