"""`/v1/jobs`: submit now, and read the answer later."""

import asyncio
from collections.abc import AsyncGenerator
from urllib.parse import quote

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from modelfleet.api.admission import admit
from modelfleet.api.dialects import OpenAI
from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.replies import reply
from modelfleet.api.streams import send_events, while_connected
from modelfleet.client import AsyncJob
from modelfleet.client.results import job_json
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json, Kind, Result
from modelfleet.domain.money import format_money
from modelfleet.store import jobs
from modelfleet.store.record import FLEET_DESK, JobRecord, Standing

_LONGEST_WAIT = 3600
_KEEP_ALIVE = 15


async def submit(call: Call, body: Json, kind: Kind, *, waiting: bool) -> AsyncJob:
    if not isinstance(body.get("stream"), bool | None):
        raise FleetError("invalid_request", "`stream` must be true or false")
    await admit(call.fleet.store, call.key, body)
    return await call.fleet.enqueue(
        body,
        kind=kind,
        key=call.key,
        idempotency_key=call.headers.get("idempotency-key") or None,
        waiting=waiting,
        remote=call.remote,
        trace=call.headers.get("traceparent"),
    )


async def owned(call: Call, job_id: str) -> JobRecord:
    """For what shows none of the job's content."""
    await _own_standing(call, job_id)
    return await call.fleet.job(job_id).record()


async def readable(call: Call) -> AsyncJob:
    """The job that the path names, if this caller may read its content."""
    standing = await _own_standing(call, call.path_params["id"])
    if standing.desk != FLEET_DESK and call.remote:
        raise FleetError("permission_denied", "This job's content may not leave its host. Read it from there")
    return call.fleet.job(standing.id)


async def _own_standing(call: Call, job_id: str) -> Standing:
    """Another key's job is refused in the same words as one that does not exist."""
    try:
        if call.sees((standing := await jobs.standing(call.fleet.store, job_id)).key):
            return standing
    except FleetError as error:
        if error.code != "not_found":
            raise
    raise FleetError("not_found", "This API key has no job with that id. It may have expired")


def succeeded(result: Result) -> Result:
    """Raises the job's failure, or its need of an approval."""
    if result.state == "awaiting_approval":
        message = f"Job {result.id} needs an operator's approval. Read its answer later at /v1/jobs/{result.id}"
        raise FleetError("approval_required", message, job=result.id)
    result.answer()
    return result


def headers_of(result: Result) -> dict[str, str]:
    headers = {"x-modelfleet-job": result.id, "x-modelfleet-cost": format_money(result.cost)}
    if result.model:
        headers["x-modelfleet-model"] = result.model
    if result.fallback:
        headers["x-modelfleet-fallback"] = "true"
    if result.degraded:
        headers["x-modelfleet-degraded"] = ", ".join(quote(name) for name in result.degraded)
    return headers


@endpoint("POST", "/v1/jobs", takes="ChatRequest", gives="Accepted", status=202)
async def create_job(call: Call) -> Response:
    """Queue a chat request.

    Answers once the job is on disk. The job waits for a model that is down, until its deadline.
    """
    job = await submit(call, await call.document(), "chat", waiting=False)
    state = (await job.status()).state if "idempotency-key" in call.headers else "queued"
    return reply({"id": job.id, "state": state}, 202, {"x-modelfleet-job": job.id, "location": f"/v1/jobs/{job.id}"})


@endpoint("GET", "/v1/jobs/{id}", gives="Job", query={"wait": "Seconds to wait for the job to end."})
async def read_job(call: Call) -> Response:
    """Read a job's state and, once it has ended, its answer."""
    wait = min(call.number("wait", 0, 0, 10**9), _LONGEST_WAIT)
    job = await readable(call)
    async with while_connected(call.receive):
        result = await (job.wait(wait) if wait else job.status())
    return reply(job_json(result), headers=headers_of(result))


@endpoint("DELETE", "/v1/jobs/{id}", gives="Job", query={"erase": "`true` also erases it, with all that came from it."})
async def cancel_job(call: Call) -> Response:
    """Cancel a job.

    One that has already ended stays as it is.
    """
    erase = call.query_params.get("erase", "false").lower()
    if erase not in ("true", "false"):
        raise FleetError("invalid_request", "`erase` must be true or false")
    job = await readable(call)
    result = await job.cancel()
    if erase == "true":
        await job.erase()
    return reply(job_json(result), headers=headers_of(result))


@endpoint("GET", "/v1/jobs/{id}/stream", gives="Events", query={"after": "The id of the last event already read."})
async def stream_job(call: Call) -> ASGIApp:
    """Follow a job's answer as numbered chat completion chunks.

    Leaving does not cancel the job. To resume, send the last id as `Last-Event-ID` or `after`.
    """
    after = call.headers.get("last-event-id") or call.query_params.get("after") or "0"
    if not (after.isascii() and after.isdigit() and len(after) < 10):
        raise FleetError("invalid_request", "`Last-Event-ID` and `after` take the id of an event of this stream")
    job = await readable(call)
    dialect = OpenAI(usage=True)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        await send_events(receive, send, job.id, _kept_alive(_numbered(job, int(after), dialect)), dialect.error)

    return respond


async def _numbered(job: AsyncJob, after: int, dialect: OpenAI) -> AsyncGenerator[bytes]:
    # Frames are stored several at a time, and a connection can break between any two: so each gets its own id.
    count = 0
    async for _, frames in job.frames():
        numbered = list(enumerate(frames.split(b"\n\n")[:-1], count + 1))
        count += len(numbered)
        yield b"".join(b"id: %d\n%b\n\n" % event for event in numbered if event[0] > after)
    yield dialect.ending(succeeded(await job.status()))


async def _kept_alive(events: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """A queued job may be silent for hours, and proxies close silent connections."""
    yield b": connected\n"
    while True:
        coming = asyncio.ensure_future(anext(events, None))
        try:
            while not (await asyncio.wait([coming], timeout=_KEEP_ALIVE))[0]:
                yield b": waiting\n"
        finally:
            coming.cancel()
        if (event := coming.result()) is None:
            return
        yield event


routes = [create_job, read_job, cancel_job, stream_job]
