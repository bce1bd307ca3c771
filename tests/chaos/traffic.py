"""Jobs for a fleet in trouble, and simulated models whose logs tell what really happened."""

import asyncio
import itertools
import random
from dataclasses import dataclass

import httpx

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import FINAL_STATES, Result
from modelfleet.testing import Reply

PRICE = "0.001"  # USD per call
TIMEOUT = 5  # seconds
# The share of each route in a wave.
ROUTES = {"local": 35, "vetted": 5, "cloud": 30, "once": 15, "capped": 15}
_PASSING = ("store_unavailable", "backlog_full", "not_ready")
_PRODUCERS = 32


def settings(url, *, lease, budget):
    def model(name, runtime):
        price = f'price = {{ request = "{PRICE}" }}' if runtime == "cloud" else ""
        where = f'adapter = "openai"\nruntime = "{runtime}"\nurl = "{url}/v1"\nmodel = "{name}"'
        return f"[models.{name}]\n{where}\nconcurrency = 24\ncontext = 8192\n{price}\n"

    timeouts = f"timeouts = {{ first_token = {TIMEOUT}, idle = {TIMEOUT} }}"
    return f"""
budget = {{ limit = "1000000", per = "total" }}
limits = {{ lease = {lease} }}
{model("near", "local")}{model("small", "local")}{model("far", "cloud")}
[routes]
local = {{ primary = "near", {timeouts} }}
vetted = {{ primary = "near", secondaries = ["small"], {timeouts} }}
cloud = {{ primary = "far", boundary = "cloud", {timeouts} }}
once = {{ primary = "far", boundary = "cloud", retries = 0, {timeouts} }}
capped = {{ primary = "far", boundary = "cloud", budget = {{ limit = "{budget}", per = "total" }}, {timeouts} }}
"""


def script(provider, seed):
    """Every answer is unlike any other, and a few are slow, so that some attempt is always under way."""
    chance, calls = random.Random(seed), itertools.count()

    def reply(request):
        delay = 0.4 if chance.random() < 0.02 else chance.random() / 50
        return Reply(f"{request.prompt}/{next(calls)}", delay=delay)

    for name in ("near", "small", "far"):
        provider.model(name, reply=reply)


@dataclass
class Sent:
    route: str
    prompt: str
    over_http: bool
    during: str  # the fault
    id: str | None = None
    result: Result | None = None  # the first final state that its producer saw


class Traffic:
    """Producers that do as the docs say: a refused job is sent again under the same idempotency key."""

    def __init__(self, client, http, seed):
        self.sent = []
        self.refusals = 0
        self._client, self._http = client, http
        self._chance = random.Random(seed)

    async def wave(self, size, during):
        routes = self._chance.choices(list(ROUTES), list(ROUTES.values()), k=size)
        numbers = itertools.count(len(self.sent))
        wave = [Sent(route, f"job-{next(numbers)}", self._chance.random() < 0.05, during) for route in routes]
        self.sent += wave
        unsent = iter(wave)
        async with asyncio.TaskGroup() as group:

            async def produce():
                for job in unsent:
                    job.id = await self.persist(self._submit, job)
                    group.create_task(self._follow(job))

            for _ in range(_PRODUCERS):
                group.create_task(produce())

    async def persist(self, step, *arguments):
        while True:
            try:
                return await step(*arguments)
            except FleetError as error:
                if error.code not in _PASSING:
                    raise
            except httpx.TransportError:
                pass
            self.refusals += 1
            await asyncio.sleep(0.25)

    async def _submit(self, job):
        if not job.over_http:
            return (await self._client.submit(job.route, job.prompt, idempotency_key=job.prompt)).id
        body = {"model": job.route, "messages": [{"role": "user", "content": job.prompt}]}
        reply = await self._http.post("/v1/jobs", json=body, headers={"Idempotency-Key": job.prompt})
        if reply.is_error:
            error = reply.json()["error"]
            raise FleetError(error["code"], error["message"])
        return reply.json()["id"]

    async def _follow(self, job):
        while not job.result or job.result.state not in FINAL_STATES:
            job.result = await self.persist(self._client.job(job.id).wait, 30)
