"""The shapes of replies and of errors."""

import math
from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json

encode = msgspec.json.Encoder().encode

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    504: "timeout_error",
}


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


def error_body(error: FleetError) -> Json:
    """OpenAI's shape, and with the outer `type` Anthropic's too."""
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    fields = {"message": error.message, "type": kind, "param": None, "code": error.code}
    return {"type": "error", "error": fields | {"job": error.job} if error.job else fields}


def _worth_repeating(error: FleetError) -> bool:
    """The official clients repeat a 409, 429 or 5xx unless told not to, and each repeat is a new job to pay for."""
    if error.job:  # its plan has made its retries, or it is still going on
        return error.status == 429
    return error.status >= 500 or error.retry_after is not None


def refusal(error: FleetError) -> Response:
    headers = {}
    if error.job:
        headers["x-modelfleet-job"] = error.job
    if error.retry_after is not None:
        headers["retry-after"] = str(max(1, math.ceil(error.retry_after)))
    if not _worth_repeating(error):
        headers["x-should-retry"] = "false"
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    return reply(error_body(error), error.status, headers)
