"""Streaming, cancellation, ceilings and field rules, through the real fleet."""

import json
import socket
import threading
from decimal import Decimal

import pytest

from modelfleet.testing import Provider
from tests.support.chat import chat, request
from tests.support.fleet import Fleet, until

CLOUD = 'runtime = "cloud"\nprice = { input = "1", output = "1000" }\nmax_output = 100'
MODELS = {
    "cloud": f'adapter = "openai"\n{CLOUD}\nconcurrency = 1\nforward_fields = ["prediction"]',
    "local": 'adapter = "ollama"\nruntime = "local"\nconcurrency = 1',
    "claude": f'adapter = "anthropic"\n{CLOUD}',
    "three": f'adapter = "openai"\n{CLOUD}\nconcurrency = 3',
    "eight": f'adapter = "openai"\n{CLOUD}\nconcurrency = 8',
    "rpm": f'adapter = "openai"\n{CLOUD}\nrequests_per_minute = 3',
    "tpm": f'adapter = "openai"\n{CLOUD}\ntokens_per_minute = 10000',
}


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        for name in MODELS:
            provider.model(name)
        yield provider


@pytest.fixture(scope="module")
def fleet(provider):
    section = '[models.{0}]\n{1}\nurl = "{2}"\nmodel = "{0}"\n[routes.{0}]\nprimary = "{0}"\nboundary = "cloud"\n'
    with Fleet("".join(section.format(name, rest, provider.url) for name, rest in MODELS.items())) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def http(fleet):
    return fleet.http()


@pytest.fixture(autouse=True)
def _fresh(provider):
    for name in MODELS:
        provider.model(name)
    provider.clear()


def queue(http, route, **fields):
    return http.post("/v1/jobs", json=request(route, **fields)).json()["id"]


def standing(http, job, wait=0):
    return http.get(f"/v1/jobs/{job}", params={"wait": wait}).json()


def assert_stopped_and_settled(http, provider, route, job):
    until(lambda: provider.requests[0].abandoned, 20)  # sooner than any time-out would
    result = standing(http, job, 30)
    assert result["state"] == "cancelled"
    assert (Decimal(result["cost"]) >= Decimal("0.1")) == (route == "cloud")  # the ceiling: no usage came back
    provider.model(route)
    assert chat(http, route, False).finished  # on the model's only slot


@pytest.mark.parametrize("route", ["cloud", "local"])
def test_text_arrives_before_the_end_and_leaving_stops_the_call(http, provider, route):
    provider.model(route, fault="stall")
    with http.stream("POST", "/v1/chat/completions", json=request(route, stream=True)) as reply:
        assert any("Hello" in line for line in reply.iter_lines())
    assert_stopped_and_settled(http, provider, route, reply.headers["x-modelfleet-job"])


def test_an_unstreamed_caller_who_leaves_stops_the_call(fleet, http, provider):
    provider.model("cloud", fault="silence")
    body = json.dumps(request("cloud"))
    head = f"Host: fleet\r\nAuthorization: Bearer {fleet.api_key}\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", fleet.port)) as caller:
        caller.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        until(lambda: provider.requests)
    until(lambda: provider.requests[0].abandoned, 20)


@pytest.mark.parametrize("route", ["cloud", "local"])
def test_the_client_streams_and_cancels(fleet, http, provider, route):
    provider.model(route, fault="stall")
    job = fleet.client().submit(route, "Hi", stream=True)
    assert next(iter(job.stream())).startswith("Hello")
    job.cancel()
    assert_stopped_and_settled(http, provider, route, job.id)


def test_a_reader_of_a_queued_job_resumes_where_it_left(http, provider):
    text = " ".join(map(str, range(30)))
    provider.model("cloud", reply=text, inter_token=0.02)
    job, read, last = queue(http, "cloud", stream=True), "", "0"
    while read != text:
        assert text.startswith(read)
        with http.stream("GET", f"/v1/jobs/{job}/stream", headers={"Last-Event-ID": last}) as reply:
            lines = (line.split(": ", 1)[1] for line in reply.iter_lines() if line.startswith(("id:", "data:")))
            for _, last, chunk in zip(range(7), lines, lines, strict=False):  # noqa: B007
                read += json.loads(chunk)["choices"][0]["delta"].get("content", "")
                if read == text:
                    break
    assert len(provider.requests) == 1


def test_a_cloud_model_refuses_a_field_by_name_unless_it_is_listed(http, provider):
    seen = chat(http, "cloud", False, service_tier="priority")
    assert (seen.status, seen.error["code"], provider.requests) == (400, "unsupported_parameter", [])
    assert "service_tier" in seen.error["message"]
    assert chat(http, "cloud", False, prediction={"content": "x"}).finished
    assert chat(http, "local", False, min_p=0.1).finished
    cloud, local = (call.body for call in provider.requests)
    assert (cloud["prediction"], cloud["max_tokens"], local["options"]["min_p"]) == ({"content": "x"}, 100, 0.1)


@pytest.mark.parametrize("stream", [False, True])
def test_the_reply_says_what_was_degraded(http, provider, stream):
    assert "temperature" in chat(http, "claude", stream, temperature=0).service["degraded"]
    assert "temperature" not in provider.requests[0].body


def held(http, provider, route, jobs, at_once, **fields):
    provider.models[route].hold = hold = threading.Event()
    queued = [queue(http, route, **fields) for _ in range(jobs)]
    until(lambda: provider.active >= at_once)
    assert standing(http, queued[-1], 0.5)["state"] == "queued"
    hold.set()
    assert {standing(http, job, 60)["state"] for job in queued} == {"succeeded"}


def test_24_streams_8_at_a_time_open_8_connections(http, provider):
    held(http, provider, "eight", 24, 8, stream=True)
    assert (provider.peak, len({call.connection for call in provider.requests})) == (8, 8)


@pytest.fixture(scope="module")
def _second_worker(fleet):
    fleet.start_worker("cloud", host="second")
    until(lambda: fleet.logs().count('"model": "tpm", "host": "second"'))


@pytest.mark.usefixtures("_second_worker")
def test_concurrency_holds_across_workers(http, provider):
    held(http, provider, "three", 12, 3)
    assert provider.peak == 3


@pytest.mark.usefixtures("_second_worker")
@pytest.mark.parametrize("route", ["rpm", "tpm"])
def test_a_ceiling_per_minute_holds_across_workers(http, provider, route):
    jobs = [queue(http, route, max_tokens=2500) for _ in range(6)]
    assert [standing(http, job, 30)["state"] for job in jobs[:3]] == ["succeeded"] * 3
    assert standing(http, jobs[3], 1)["state"] == "queued"
    assert len(provider.requests) == 3
    for job in jobs[3:]:
        http.delete(f"/v1/jobs/{job}")
