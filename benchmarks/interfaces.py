"""What a job costs through each way in, at each size, and while it is watched: python -m benchmarks.interfaces"""

import resource
import time

import httpx
import psutil

from benchmarks.gateways import measures
from benchmarks.gateways.systems import modelfleet, provider
from modelfleet.cli.output import console, table
from modelfleet.workers.processes import free_port
from tests.support.fleet import until
from tests.support.receiver import Receiver

SIZES = {10: 500, 15_000: 100, measures.LONG_PROMPT: 40}  # words, and how many jobs are timed
REQUESTS = 5000
SECONDARY = """secondaries = ["small"]
[models.small]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "small"
price = {{ input = "0.15", output = "0.60" }}
"""


def one_by_one(system, send, prompts):
    """The median wait, and the CPU of the fleet and its caller together."""

    def callers():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    send(prompts[0])
    waits, before = [], callers()
    with measures.metered(system) as meter:
        for prompt in prompts:
            started = time.perf_counter()
            assert "Hello" in send(prompt)
            waits.append(time.perf_counter() - started)
    cpu = meter.cpu + callers() - before
    return f"{sorted(waits)[len(waits) // 2] * 1e3:.1f} / {cpu / len(prompts) * 1e3:.1f}"


def ways_in(url):
    with modelfleet({"instant": url}) as system:
        fleet = system.fleet
        client, http = fleet.client(), fleet.http()

        def post(path, prompt, **fields):
            body = {"model": "instant", "messages": [{"role": "user", "content": prompt}], **fields}
            return http.post(path, json=body)

        ways = {
            "Client": lambda prompt: client.submit("instant", prompt).result().text,
            "/v1/chat/completions": lambda prompt: post("/v1/chat/completions", prompt).text,
            "the same, streamed": lambda prompt: post("/v1/chat/completions", prompt, stream=True).text,
            "/v1/messages": lambda prompt: post("/v1/messages", prompt, max_tokens=100).text,
            "/v1/jobs": lambda prompt: http.get(post("/v1/jobs", prompt).headers["location"] + "?wait=60").text,
            "modelfleet ask": lambda prompt: fleet.cli("ask", "instant", "-", input=prompt).stdout,
        }
        sizes = [[measures.text(words) for _ in range(count)] for words, count in SIZES.items()]
        for name, send in ways.items():
            yield name, *(one_by_one(system, send, prompts[: 5 if "ask" in name else None]) for prompts in sizes)


def watched(url, *, flower=False, tracing=False, vetting=False):
    with Receiver() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url} if tracing else {}
        with modelfleet({"instant": url}, env=env, extra=SECONDARY.format(url=url) if vetting else "") as system:
            if flower:
                start_flower(system)
            meter = measures.chat(system, REQUESTS)
            assert not system.errors and bool(collector.posts) == tracing
    return f"{meter.cpu / REQUESTS * 1e3:.2f}", f"{REQUESTS / meter.wall:,.0f}"


def start_flower(system):
    """Returns once it has seen a task, since workers send events only after Flower has asked for them."""
    port = free_port()
    system.roots.append(psutil.Process(system.fleet.spawn("flower", "--port", port).pid))
    until(lambda: "Flower is at" in system.fleet.logs())

    def has_seen_a_task():
        measures.drive(system, "instant", 1, 1)
        return "modelfleet.attempt" in httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text

    until(has_seen_a_task, every=0.5)


def main():
    with provider() as url:
        console.print(table(("Median ms / CPU ms", *(f"{words:,} words" for words in SIZES)), list(ways_in(url))))
        cases = {"nothing": {}, "Flower": {"flower": True}, "tracing": {"tracing": True}, "vetting": {"vetting": True}}
        rows = [(name, *watched(url, **case)) for name, case in cases.items()]
        console.print(table(("Watched by", "CPU ms per request, 64 clients", "Requests per second"), rows))


if __name__ == "__main__":
    main()
