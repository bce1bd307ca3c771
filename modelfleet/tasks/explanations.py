"""Explaining a stored job, or a request that has not been sent. Neither writes to the store."""

from msgspec import json

from modelfleet import routing
from modelfleet.client import AsyncClient
from modelfleet.client.submission import Terms, prepare
from modelfleet.config.keys import KeySettings
from modelfleet.config.options import read_options
from modelfleet.config.settings import Settings
from modelfleet.domain.jobs import Content, Job, Json, Kind
from modelfleet.domain.money import format_money
from modelfleet.gate.approvals import needed
from modelfleet.registry import catalogue
from modelfleet.store import approvals, ledger
from modelfleet.store.record import FLEET_DESK, JobRecord
from modelfleet.tasks.serving import Serving

_KIND_BY_FIELD: dict[str, Kind] = {"messages": "chat", "query": "rerank", "input": "embedding"}


async def of_job(fleet: AsyncClient, record: JobRecord) -> Json:
    """A job that still waits for a plan is shown with the one that it would get now."""
    job, decision = record.job, record.decision
    head = {"job": job.id, "state": record.state, "cost": format_money(record.cost)}
    readable = record.standing.desk == FLEET_DESK or job.host == fleet.secrets.host
    if record.state == "queued" and not record.standing.bound and readable:
        return await _forecast(fleet, job, record.content(), record.key) | head
    told = _told(await fleet.settings(), job, decision or routing.Decision(boundary=job.boundary), record)
    asked = await approvals.of_job(fleet.store, job.id)
    states = [{"id": a.id, "subject": a.subject, "state": a.state, "reason": a.reason} for a in asked]
    return told | head | {"approvals": states}


async def of_request(fleet: AsyncClient, body: Json, *, key: KeySettings | None = None, remote: bool = False) -> Json:
    """Raises FleetError for a request that would be refused on submission."""
    kind: Kind = next((kind for field, kind in _KIND_BY_FIELD.items() if field in body), "chat")
    given = Terms(kind=kind, key=key, remote=remote)
    made = prepare("dry_run", body, given, await fleet.settings(), fleet.secrets, fleet.store.now(), None)
    return await _forecast(fleet, made.job, json.decode(made.plain, type=Content), key)


async def _forecast(fleet: AsyncClient, job: Job, content: Content, key: KeySettings | None) -> Json:
    settings, now, options = await fleet.settings(), fleet.store.now(), read_options(content.options)
    evidence = await catalogue.load(fleet.store, settings, fleet.secrets, now)
    way = None
    if job.purpose == "live":
        serving = Serving(fleet.store, fleet.secrets)
        await serving.refresh(settings, evidence)
        way = serving.choose(job, content, options, now).way
    traits, scopes = routing.measure(job.kind, content), ledger.scopes_of(settings, job.route, key, now)
    headroom = await ledger.headroom(fleet.store, scopes)
    decision = routing.Planner(settings, evidence).decide(job, traits, options, key, way, now, headroom=headroom)
    reasons = needed(job, content, decision, settings).items()
    states = [{"id": None, "subject": subject, "state": "needed", "reason": reason} for subject, reason in reasons]
    return _told(settings, job, decision) | {"forecast": True, "approvals": states}


def _told(settings: Settings, job: Job, decision: routing.Decision, record: JobRecord | None = None) -> Json:
    head = {"job": None, "state": None, "cost": None, "route": job.route, "classification": job.classification}
    told = routing.explain(decision, record.outcomes if record else {}, settings.routes.get(job.route))
    return head | {"forecast": False} | told
