"""The OpenAPI description, made from the routes themselves."""

import inspect
from collections.abc import Iterable

from starlette.responses import Response
from starlette.routing import Route

from modelfleet.api.endpoints import Call, Endpoint, endpoint
from modelfleet.api.replies import reply
from modelfleet.api.schemas import reference, schemas
from modelfleet.domain.jobs import Json

_MEDIA = {
    "Events": "text/event-stream",
    "Lines": "application/octet-stream",
    "FileForm": "multipart/form-data",
}
_STREAMABLE = ("ChatCompletion", "Message")
_IDEMPOTENCY = "A repeat with the same value returns the same job."


@endpoint("GET", "/openapi.json")
async def describe_api(call: Call) -> Response:
    """This description."""
    return reply(description(call.scope["routes"]))


def description(routes: Iterable[Route]) -> Json:
    paths: dict[str, Json] = {}
    for route in routes:
        assert isinstance(route.endpoint, Endpoint)
        for method in (route.methods or set()) - {"HEAD"}:
            paths.setdefault(route.path_format, {})[method.lower()] = _operation(route, route.endpoint)
    return {
        "openapi": "3.1.0",
        "info": {"title": "modelfleet", "version": "1"},
        "paths": paths,
        "security": [{"key": []}],
        "components": {"schemas": schemas(), "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, served: Endpoint) -> Json:
    summary, _, detail = (inspect.getdoc(served.handler) or "").partition("\n\n")
    if served.access == "administrator":
        detail = f"{detail}\n\nFor the administrator's key only.".strip()
    parameters = [_parameter(name, "path") | {"required": True} for name in route.param_convertors]
    parameters += [_parameter(name, "query") | {"description": text} for name, text in served.query.items()]
    if served.takes in ("ChatRequest", "MessagesRequest", "EmbeddingRequest", "RerankRequest"):
        parameters.append(_parameter("Idempotency-Key", "header") | {"description": _IDEMPOTENCY})
    success: Json = {"description": "Success."}
    if served.gives:
        success["content"] = _content(served.gives) | (_content("Events") if served.gives in _STREAMABLE else {})
    operation = {
        "operationId": route.name,
        "summary": summary,
        "description": detail,
        "parameters": parameters,
        "responses": {
            str(served.status): success,
            "default": {"description": "Failure.", "content": _content("Error")},
        },
    }
    if served.takes:
        operation["requestBody"] = {"required": True, "content": _content(served.takes)}
    return operation | {"security": []} if served.access == "anyone" else operation


def _parameter(name: str, place: str) -> Json:
    return {"name": name, "in": place, "schema": {"type": "string"}}


def _content(schema: str) -> Json:
    return {_MEDIA.get(schema, "application/json"): {"schema": reference(schema)}}


routes = [describe_api]
