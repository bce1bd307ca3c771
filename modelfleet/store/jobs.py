"""A job's way in and out: what producers and operators do to it."""

from typing import Literal, NamedTuple

from msgspec import json

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Failure, Result
from modelfleet.domain.plans import Artifact
from modelfleet.store import keys
from modelfleet.store.connection import Script, Store
from modelfleet.store.record import JobRecord, Standing, job_secret, read_artifact, read_standing
from modelfleet.store.secrets import Secrets

_SUBMIT = Script("submit", intake=True)
_READ = Script("read")
_END = Script("end")
_ERASE = Script("erase")

# For the endings that Lua decides, with no router to word them.
_MESSAGES = {
    "cancelled": "The job was cancelled.",
    "deadline_exceeded": "The job did not finish before its deadline.",
    "approval_denied": "An operator denied the approval that the job needed.",
    "worker_lost": "The worker that ran the job died each time. Send it again with `modelfleet jobs retry`.",
    "internal_error": "The router failed on this job. Its log says where.",
}

Intake = Literal["accepted", "exists", "stale", "orphan", "full"]


class Reading(NamedTuple):
    result: Result
    streamed: bool
    frames: list[bytes]


async def submit(store: Store, standing: Standing, fields: dict[str, bytes], *, version: str, backlog: int) -> Intake:
    flat = [item for field in fields.items() for item in field]
    reply = await store.run(_SUBMIT, json.encode(standing), version, backlog, *flat, replicated=True)
    intake: Intake = reply.decode()
    return intake


async def read(store: Store, secrets: Secrets, job: str, *, watcher: str = "", frames_from: int = -1) -> Reading:
    """Where a job stands. `watcher` is a channel that hears of its next changes."""
    reply = await store.run(_READ, job, watcher, frames_from)
    # An ending or text that a caller has seen must outlive a failover.
    if reply and store.address.sentinel and (reply[-1] or read_standing(reply[0]).final):
        reply = await store.run(_READ, job, watcher, frames_from, replicated=True)
    if not reply:
        raise _not_found(job)
    stored, wrapped, detail, answer, frames = reply
    standing = read_standing(stored)
    artifact, error = Artifact(), None
    if answer or detail or frames:
        secret = job_secret(secrets, standing, wrapped)
    if answer and standing.answer:
        artifact = read_artifact(secret.derive(standing.answer).open(answer, "artifact"))
    if standing.code:
        message = secret.open(detail, "detail").decode() if detail else _MESSAGES.get(standing.code, standing.code)
        error = Failure(standing.code, message, standing.retry_after)
    if frames and standing.streamed:
        key = secret.derive(standing.streamed)
        frames = [key.open(sealed, f"frames {place}") for place, sealed in enumerate(frames, frames_from)]
    result = Result(
        id=job,
        state=standing.state,
        model=standing.model,
        cost=int(standing.cost),
        estimated=standing.estimated,
        response=artifact.proposal.response if artifact.proposal else None,
        error=error,
        fallback=standing.fallback,
        degraded=artifact.degraded,
    )
    return Reading(result, standing.streamed is not None, frames)


async def record(store: Store, secrets: Secrets, job: str) -> JobRecord:
    if not (flat := await store.call("HGETALL", keys.JOB + job)):
        raise _not_found(job)
    return JobRecord(flat, secrets)


async def standing(store: Store, job: str) -> Standing:
    if not (stored := await store.call("HGET", keys.JOB + job, "standing")):
        raise _not_found(job)
    return read_standing(stored)


async def end(store: Store, job: str, *, code: str) -> bool:
    """Cancel or fail a job, and settle what it has spent. False if it had ended already."""
    return bool(await store.run(_END, job, code))


async def erase(store: Store, job: str) -> int:
    """Remove a job and those that came from it. Returns how many there were."""
    if not (erased := await store.run(_ERASE, job)):
        raise _not_found(job)
    return int(erased)


def _not_found(job: str) -> FleetError:
    return FleetError("not_found", f"There is no job {job[:100]!r}. Jobs expire after `limits.retention`.")
