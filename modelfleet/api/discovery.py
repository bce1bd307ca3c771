"""What a caller or a load balancer asks before sending work: the routes on offer, and whether the front is up."""

from starlette.responses import Response

from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.replies import reply
from modelfleet.config.parsing import nearest
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json


@endpoint("GET", "/healthz", access="anyone")
async def alive(call: Call) -> Response:
    """Whether this front is running."""
    return reply({"status": "ok"})


@endpoint("GET", "/readyz", access="anyone")
async def ready(call: Call) -> Response:
    """Whether the store answers and the workers have checked their models, whatever they found."""
    if await call.fleet.ready():
        return reply({"status": "ready"})
    raise FleetError("not_ready", "The store is away, or the workers have not checked their models", retry_after=1)


@endpoint("GET", "/v1/models", gives="ModelList")
async def list_models(call: Call) -> Response:
    """List the routes that this key may name as `model`."""
    return reply({"object": "list", "data": [_model(name) for name in await _routes(call)], "has_more": False})


@endpoint("GET", "/v1/models/{route:path}", gives="Model")
async def read_model(call: Call) -> Response:
    """Describe one route."""
    name, names = call.path_params["route"], await _routes(call)
    if name not in names:
        raise FleetError("model_not_found", f"No route is named {name[:100]!r}{nearest(name, names)}")
    return reply(_model(name))


async def _routes(call: Call) -> list[str]:
    permitted = call.key.routes if call.key else None
    return [name for name in (await call.fleet.settings()).routes if permitted is None or name in permitted]


def _model(name: str) -> Json:
    """With the fields of both official clients. A route has no date of creation."""
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "modelfleet"}
    return openai | {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}


routes = [alive, ready, list_models, read_model]
