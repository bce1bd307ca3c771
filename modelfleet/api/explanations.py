"""Why a job got its plan, and which plan a request would get."""

from starlette.responses import Response

from modelfleet.api import admission
from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.jobs import owned
from modelfleet.api.replies import reply
from modelfleet.tasks import explanations


@endpoint("GET", "/v1/jobs/{id}/explanation")
async def explain_job(call: Call) -> Response:
    """The job's plan, the rule that chose it, its costs, exclusions and approvals. Never content."""
    return reply(await explanations.of_job(call.fleet, await owned(call, call.path_params["id"])))


@endpoint("POST", "/v1/explanations")
async def explain_request(call: Call) -> Response:
    """A dry run: the explanation that a chat, embedding or rerank request would get. No model sees it."""
    body = await call.document()
    await admission.admit(call.fleet.store, call.key, {})
    return reply(await explanations.of_request(call.fleet, body, key=call.key, remote=call.remote))


routes = [explain_job, explain_request]
