"""Approvals over HTTP, for the administrator alone."""

from starlette.responses import Response

from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.replies import reply
from modelfleet.store import approvals

_MOST_LISTED = 1000


@endpoint("GET", "/v1/approvals", access="administrator", query={"batch": "Only the challenges of this batch."})
async def list_approvals(call: Call) -> Response:
    """The challenges that wait for a verdict: the first 1000 to expire."""
    found = []
    async for approval in approvals.pending(call.fleet.store, batch=call.query_params.get("batch")):
        found.append(approval)
        if len(found) > _MOST_LISTED:
            break
    return reply({"object": "list", "data": found[:_MOST_LISTED], "has_more": len(found) > _MOST_LISTED})


@endpoint("POST", "/v1/approvals/{id}/approve", access="administrator")
async def approve(call: Call) -> Response:
    """Grant one challenge, or all that wait in the job or the batch with this id."""
    return reply({"granted": await approvals.decide(call.fleet.store, call.path_params["id"], "granted")})


@endpoint("POST", "/v1/approvals/{id}/deny", access="administrator")
async def deny(call: Call) -> Response:
    """Deny one challenge, or all that wait in the job or the batch with this id. Their jobs fail."""
    return reply({"denied": await approvals.decide(call.fleet.store, call.path_params["id"], "denied")})


routes = [list_approvals, approve, deny]
