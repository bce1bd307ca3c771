"""A fleet with all its instruments on: what they show of a job, and what they never show."""

import base64
import json
import threading
from contextlib import suppress

import httpx
import pytest
import redis

from modelfleet.testing import Provider, Reply
from tests.support.checks import document
from tests.support.fleet import Fleet, until
from tests.support.receiver import Receiver
from tests.support.servers import free_port

MARKER = "zq7markerx9"
ADMIN_KEY = f"mf-{MARKER}-administrator-0123456789"
SETTINGS = """
[models]
small = {{ adapter = "ollama", runtime = "local", url = "{url}", model = "small" }}
broken = {{ adapter = "python", runtime = "local", model = "leaky:model" }}
rude = {{ adapter = "openai", runtime = "cloud", url = "{rude}", model = "x", api_key_env = "KEY", price.request = 0 }}
big = {{ adapter = "openai", runtime = "cloud", url = "{url}", model = "big", api_key_env = "KEY", price.request = 1 }}

[routes]
vetted = {{ primary = "big", secondaries = ["small"], boundary = "cloud" }}
local = {{ primary = "small", retries = 0 }}
raising = {{ primary = "broken", retries = 0 }}
refusing = {{ primary = "rude", boundary = "cloud", retries = 0 }}
checked = {{ primary = "small", retries = 0, validate.function = "leaky:validator" }}
panel = {{ consult = {{ models = ["small", "big"] }}, boundary = "cloud", cloud_fallback = "allow" }}
asking = {{ primary = "small", fallbacks = ["big"], boundary = "cloud" }}

[notices]
backend = {{ url = "{collector}/ended" }}
"""
LEAKY = f"""
import logging, warnings

def validator(text, request):
    logging.getLogger("shop").error("Checking %s", text)
    warnings.warn(text)
    raise ValueError(text)

def model(request):
    if {MARKER!r} in str(request):
        raise ValueError(request) from KeyError(request)
    return "Ready."
"""


@pytest.fixture(scope="module")
def fleet():
    with Provider() as provider, Receiver() as collector, Receiver() as rude:
        for name in ("small", "big"):
            provider.model(name, reply=lambda request: Reply(f"{MARKER} {request.prompt}"))
        rude.reply = json.dumps({"error": {"message": f"Bad {MARKER}", "code": MARKER, "type": MARKER}}).encode()
        rude.statuses += [400, 500, 200, 429, 401]
        env = {"KEY": f"sk-{MARKER}", "MODELFLEET_API_KEY": ADMIN_KEY, "MODELFLEET_WEBHOOK_SECRET": MARKER}
        env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        settings = SETTINGS.format(url=provider.url, rude=rude.url, collector=collector.url)
        fleet = Fleet(settings, env=env | {"MODELFLEET_LOG": "debug"})
        (fleet.folder / "leaky.py").write_text(LEAKY)
        with fleet:
            fleet.collector, fleet.api = collector, fleet.http(ADMIN_KEY)
            yield fleet


def ask(fleet, route, *, headers=None, stream=False, **options):
    messages = [{"role": "system", "content": f"You are {MARKER}."}, {"role": "user", "content": f"Say {MARKER}."}]
    body = {"model": route, "messages": messages, "user": MARKER, "stream": stream, "fleet": options}
    return fleet.api.post("/v1/chat/completions", json=body, headers=headers)


def test_one_trace_runs_from_the_producer_to_the_gate_and_vetting_links_to_it(fleet):
    trace = bytes(range(1, 17))
    headers = {"traceparent": f"00-{trace.hex()}-{'ab' * 8}-01"}
    for _ in range(2):
        ask(fleet, "vetted", headers=headers, notify="backend").raise_for_status()

    def within():
        return {span.name: span for span in fleet.collector.spans() if span.trace_id == trace}

    def linked():
        return {span.span_id for span in fleet.collector.spans() if any(link.trace_id == trace for link in span.links)}

    until(lambda: within().keys() >= {"submit", "route", "run/modelfleet.attempt", "chat big", "gate", "notify"})
    until(lambda: any(span.name == "analyse" and span.parent_span_id in linked() for span in fleet.collector.spans()))
    assert within()["gate"].parent_span_id in {
        span.span_id for span in fleet.collector.spans() if span.name == "chat big"
    }
    attributes = {pair.key: pair.value.string_value or pair.value.int_value for pair in within()["chat big"].attributes}
    told = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "big"}
    assert attributes.items() >= (told | {"gen_ai.usage.output_tokens": 3, "modelfleet.cost": "1.00"}).items()


def monitor(fleet):
    """Every command that reaches Redis from now on: Celery's messages and events among them."""
    commands, connection = [], fleet.redis().connection_pool.make_connection()
    connection.send_command("MONITOR")

    def listen():
        with suppress(redis.RedisError, OSError, ValueError):
            while True:
                commands.append(connection.read_response(disable_decoding=True))

    threading.Thread(target=listen, daemon=True).start()
    return commands


def run_every_path(fleet):
    """The replies, each with the status that shows that it went down its path."""
    private = [document(f"1. {MARKER}", name=MARKER)]
    tool = {"type": "function", "function": {"name": MARKER}}
    return [
        (200, ask(fleet, "vetted", headers={"idempotency-key": MARKER}, notify="backend")),
        (200, ask(fleet, "vetted", stream=True)),
        (200, ask(fleet, "local", stream=True, classification="restricted")),
        (200, ask(fleet, "panel", documents=private)),
        (502, ask(fleet, "local", documents=private, validate={"schema": {"const": MARKER}, "labels": [MARKER]})),
        (502, ask(fleet, "checked", notify="backend")),
        (502, ask(fleet, "raising")),
        (403, ask(fleet, "asking", documents=[document(name=MARKER, classification="public")])),
        (400, ask(fleet, "local", classification=MARKER)),
        (404, ask(fleet, MARKER)),
        (401, ask(fleet, "local", headers={"authorization": f"Bearer {MARKER}"})),
        (400, fleet.api.post("/v1/jobs", content=f'{{"model": {MARKER}')),
        (400, fleet.api.post("/v1/jobs", json={"model": "local", "messages": MARKER, "tools": [tool]})),
        *((None, ask(fleet, "refusing", deadline=3)) for _ in range(5)),
    ]


def test_a_marker_appears_nowhere(fleet):
    flower, commands = f"http://127.0.0.1:{free_port()}", monitor(fleet)
    fleet.spawn("flower", "--port", flower.rpartition(":")[2], env={"FLOWER_UNAUTHENTICATED_API": "true"})
    until(lambda: "Flower is at" in fleet.logs())
    until(lambda: ask(fleet, "vetted") and "modelfleet.attempt" in httpx.get(f"{flower}/api/tasks").text)

    replies = run_every_path(fleet)
    assert [reply.status_code for status, reply in replies if status] == [status for status, _ in replies if status]
    assert MARKER in replies[0][1].text and MARKER in replies[-5][1].text
    jobs = [reply.headers["x-modelfleet-job"] for _, reply in replies if "x-modelfleet-job" in reply.headers]
    until(lambda: any(jobs[-1].encode() in post.body for post in fleet.collector.posts))

    workers = until(lambda: httpx.get(f"{flower}/api/workers?refresh=1", timeout=60).json())
    tasks = list(httpx.get(f"{flower}/api/tasks").json())[:10]
    pages = [
        "api/tasks",
        "api/workers",
        "broker",
        "metrics",
        *(f"worker/{w}" for w in workers),
        *(f"task/{t}" for t in tasks),
    ]
    paths = ["/metrics", "/v1/approvals", *(p for job in jobs for p in (f"/?job={job}", f"/v1/jobs/{job}/explanation"))]
    store = [path.read_bytes() for path in (fleet.site.data / "store").rglob("*") if path.is_file()]
    places = {
        "Flower": [httpx.get(f"{flower}/{page}", timeout=60).raise_for_status().content for page in pages],
        "pages": [fleet.api.get(path).raise_for_status().content for path in paths],
        "commands": [fleet.cli(name, "--json").stdout.encode() for name in ("status", "jobs", "plan", "audit")],
        "spans and notices": [post.body for post in fleet.collector.posts],
        "log": [fleet.logs().encode()],
        "Redis's files": store,
        "Redis's traffic": commands,
    }
    assert "validator_failed" in fleet.logs()
    assert any(jobs[0].encode() in file for file in store) and any(b"celeryev" in command for command in commands)
    # Celery wraps its events in base64, where the marker can fall at any of three offsets.
    forms = [MARKER.encode(), *(base64.b64encode(MARKER[at : at + 9].encode()) for at in range(3))]
    assert [name for name, texts in places.items() if any(form in text for text in texts for form in forms)] == []
