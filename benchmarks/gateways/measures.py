"""The loads, and what is read off each. Every reply is checked, and errors are counted."""

import asyncio
import json
import random
import resource
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import aiohttp

from benchmarks.gateways.systems import System
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until

CHUNKS = 250
LONG_PROMPT = 150_000  # words, about 200,000 tokens
_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("etaoinshrdlu", k=_rng.randint(2, 9))) for _ in range(5000)]


def text(words: int) -> str:
    return " ".join(_rng.choices(_WORDS, k=words))


def request(route: str, words: int = 100, **fields: object) -> dict[str, object]:
    return {"model": route, "messages": [{"role": "user", "content": text(words)}], **fields}


@dataclass
class Meter:
    cpu: float = 0.0  # seconds
    wall: float = 0.0
    by_process: dict[str, float] = field(default_factory=dict)


@contextmanager
def metered(system: System) -> Iterator[Meter]:
    meter, before, started = Meter(), system.cpu(), time.perf_counter()
    yield meter
    meter.wall = time.perf_counter() - started
    meter.by_process = {name: used - before[name] for name, used in system.cpu().items()}
    meter.cpu = sum(meter.by_process.values())


def encoded(route: str, count: int, **fields: object) -> list[bytes]:
    return [json.dumps(request(route, **fields)).encode() for _ in range(count)]


def drive(system: System, route: str, count: int, clients: int, **fields: object) -> list[float]:
    return send(system, route, encoded(route, count, **fields), clients, stream=bool(fields.get("stream")))


def send(system: System, route: str, bodies: list[bytes], clients: int, *, stream: bool = False) -> list[float]:
    """Each request's latency, in seconds."""
    headers = system.headers[route] | {"content-type": "application/json"}
    latencies = []

    async def client(session: aiohttp.ClientSession) -> None:
        while bodies:
            started = time.perf_counter()
            try:
                async with session.post(
                    f"{system.url}/v1/chat/completions", data=bodies.pop(), headers=headers
                ) as reply:
                    text = await reply.read()
            except aiohttp.ClientError:
                text = b""
            if not (text.count(b'"content"') >= CHUNKS and b"[DONE]" in text if stream else b"Hello" in text):
                system.errors[route] += 1
            latencies.append(time.perf_counter() - started)

    async def clients_at_once() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    asyncio.run(clients_at_once())
    return latencies


def chat(system: System, count: int, clients: int = 64, words: int = 100) -> Meter:
    drive(system, "instant", count // 5, clients, words=words)
    bodies = encoded("instant", count, words=words)
    with metered(system) as meter:
        send(system, "instant", bodies, clients)
    return meter


def latency(system: System, count: int) -> float:
    return statistics.median(drive(system, "instant", count, 1))


def streaming(system: System, route: str, count: int, clients: int) -> float:
    """Chunks per CPU second."""
    drive(system, route, clients, clients, stream=True)
    with metered(system) as meter:
        drive(system, route, count, clients, stream=True)
    return count * CHUNKS / meter.cpu


def in_flight(system: System) -> int:
    """The most memory seen with 1,000 requests at a provider that takes a second."""
    peak, done = system.memory(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.3):
            peak = max(peak, system.memory())

    (watcher := threading.Thread(target=watch)).start()
    try:
        drive(system, "slow", 3000, 1000)
    finally:
        done.set()
        watcher.join()
    return peak


def batch(system: System, lines: int) -> Meter:
    """`modelfleet run`, whose own CPU counts too."""
    assert system.fleet
    with (system.fleet.folder / "in.jsonl").open("w") as file:
        for line in range(lines):
            item = {"custom_id": str(line), "method": "POST", "url": "/v1/chat/completions", "body": request("instant")}
            print(json.dumps(item), file=file)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with metered(system) as meter:
        system.fleet.cli("run", "in.jsonl", "-o", "out.jsonl", timeout=3600)
    meter.by_process["run"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    meter.cpu += meter.by_process["run"]
    with (system.fleet.folder / "out.jsonl").open() as file:
        assert sum(json.loads(line)["response"]["status_code"] == 200 for line in file) == lines
    return meter


def slots_busy(jobs: int, slots: int = 4) -> float:
    """The share of time that a local model's slots were at work under a backlog of 50 ms jobs, by its own log."""
    with Provider(first_token=0.05) as model:
        config = f'[models.m]\nadapter = "openai"\nruntime = "local"\nurl = "{model.url}/v1"\nmodel = "m"\n'
        with Fleet(f'{config}concurrency = {slots}\n[routes.r]\nprimary = "m"') as fleet:
            fleet.logs = str
            # The model shares this process, so nothing else runs here while it is timed.
            model.default.hold = hold = threading.Event()
            client = fleet.client()
            queued = [client.submit("r", request("r")) for _ in range(jobs)]
            hold.set()
            until(lambda: len(model.requests) == jobs, timeout=600, every=0.5)
            assert all(job.result().text for job in queued)
        assert model.peak <= slots
        calls = model.requests[slots:]  # the first were held
    span = max(call.ended for call in calls) - min(call.started for call in calls)
    return sum(call.ended - call.started for call in calls) / (span * slots)
