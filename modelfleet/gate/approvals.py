"""The three independent approvals that a plan may need before its first attempt."""

import asyncio
import hashlib
from collections.abc import Iterator

from msgspec import json
from msgspec.structs import replace

from modelfleet import checks
from modelfleet.config.options import read_options
from modelfleet.config.routes import RouteSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.approvals import Challenge, Outgoing, Subject
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Content, Job, Json
from modelfleet.domain.money import format_money
from modelfleet.domain.plans import Node, Plan
from modelfleet.gate.manifests import digest_of
from modelfleet.routing import Decision, Planner
from modelfleet.store import approvals
from modelfleet.store.connection import Store
from modelfleet.store.record import JobRecord


def needed(job: Job, content: Content, decision: Decision, settings: Settings) -> dict[Subject, str]:
    """Each approval that the decision's plan needs, with the reason."""
    plan, route = decision.plan, settings.routes.get(job.route)
    if plan is None:
        return {}
    reasons: dict[Subject, str] = {}
    models = {node.model: settings.models[node.model] for node in plan.nodes.values() if node.model}
    marked = [f"model {name}" for name, model in models.items() if model.needs_approval]
    if route:
        if route.approve_above is not None and plan.dearest > route.approve_above:
            reasons["money"] = f"The dearest path is over the route's {format_money(route.approve_above)} USD."
        cloud = sorted(name for name, model in models.items() if model.cloud)
        if cloud and route.cloud_fallback == "ask" and (reason := _cloud_reason(route, decision, settings)):
            reasons["cloud"] = f"{reason}, and the plan may call {', '.join(cloud)}."
        if route.approve_tools:
            offered = set(_tool_names(content.body))
            marked += [f"tool {name}" for name in route.approve_tools if name.casefold() in offered]
    if marked:
        reasons["use"] = f"Marked as needing approval: {', '.join(sorted(marked))}."
    return reasons


async def review(store: Store, record: JobRecord, decision: Decision, planner: Planner, settings: Settings) -> bool:
    """Put the challenges of a plan that needs approvals to the operator. True once all are granted."""
    # Redacting and hashing a large job would hold up the router's other work.
    challenges = await asyncio.to_thread(_challenges, record, decision, planner.fingerprints(decision), settings)
    return await approvals.ask(store, record.job, challenges)


def _cloud_reason(route: RouteSettings, decision: Decision, settings: Settings) -> str | None:
    """None where `boundary = "cloud"` is already the approval, since the route does its work there."""
    if route.consult:
        local = any(not settings.models[name].cloud for name in route.consult.models)
        return "The route consults outside the fleet" if local or route.consult.releases else None
    primary = route.primary or decision.primary
    return "The route's primary is local" if primary and not settings.models[primary].cloud else None


def _challenges(record: JobRecord, decision: Decision, prints: dict[str, str], settings: Settings) -> list[Challenge]:
    job, plan = record.job, decision.plan
    assert plan is not None
    # Derived from the job's key: the same on every review, and no help to one who reads Redis and guesses.
    salt = record.secret.derive("approval manifest").secret
    content = digest_of(salt, json.encode(record.content()))
    shared: Json = {
        "job": job.id,
        "route": job.route,
        "key": job.key,
        "batch": job.batch,
        "dearest": format_money(plan.dearest),
        "fingerprints": {**prints, "content": content},
        "manifest": tuple(_manifest(record, plan, settings, salt)),
        "triggers": _triggers(plan),
        "expires": job.deadline,
    }
    return [
        _named(Challenge("", subject, reason=reason, **shared))
        for subject, reason in needed(job, record.content(), decision, settings).items()
    ]


def _named(challenge: Challenge) -> Challenge:
    digest = hashlib.sha256(json.encode(challenge, order="sorted")).hexdigest()[:16]
    return replace(challenge, id=f"{challenge.job}.{challenge.subject}.{digest}")


def _manifest(record: JobRecord, plan: Plan, settings: Settings, salt: bytes) -> Iterator[Outgoing]:
    route, content = settings.route_of(record.job), record.content()
    alike: dict[tuple[str, str], list[Node]] = {}
    for _, node in sorted(plan.nodes.items()):
        if node.cloud and node.model:
            alike.setdefault((node.model, route.scope(node.step, node.model, node.release)), []).append(node)
    for (model, scope), nodes in alike.items():
        # As a first answer, a node is sent all in its scope that exists before the job starts.
        first = replace(nodes[0], step="answer")
        try:
            data = json.encode(checks.request_for(first, route, read_options(content.options), content, ()))
        except FleetError:  # its release rule lets nothing out, so there is nothing to approve
            continue
        ids = tuple(node.id for node in nodes)
        yield Outgoing(ids, model, settings.models[model].url, scope, len(data), digest_of(salt, data))


def _triggers(plan: Plan) -> tuple[str, ...]:
    """The outcomes of other nodes that lead to the cloud; `start` if it takes none."""
    edges = [(node, edge) for node in plan.nodes.values() for edge in node.edges]
    found: set[str] = {"start"} if _starts_in_cloud(plan, plan.root) else set()
    for node, edge in edges:
        if not node.cloud and _starts_in_cloud(plan, edge.target):
            found.update(edge.triggers)
    return tuple(sorted(found))


def _starts_in_cloud(plan: Plan, node_id: str) -> bool:
    node = plan.nodes[node_id]
    return node.cloud or any(_starts_in_cloud(plan, branch) for branch in node.branches)


def _tool_names(body: Json) -> Iterator[str]:
    """Every name by which a request offers a tool: a function's, a custom tool's, or a provider's own type."""
    for field in ("tools", "functions"):
        offered = body.get(field)
        for tool in offered if isinstance(offered, list) else [offered]:
            if isinstance(tool, dict):
                named = [tool, *(inner for inner in tool.values() if isinstance(inner, dict))]
                names = [tool.get("type"), *(inner.get("name") for inner in named)]
                yield from (name.casefold() for name in names if isinstance(name, str))
