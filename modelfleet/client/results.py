"""A job's result as the JSON that callers read, over HTTP and in a batch's output."""

from modelfleet.domain.jobs import Json, Result
from modelfleet.domain.money import format_money


def service_of(result: Result) -> Json:
    """Who answered, at what cost, and with which reservations."""
    return {
        "model": result.model,
        "cost": format_money(result.cost),
        "estimated": result.estimated,
        "fallback": result.fallback,
        "degraded": result.degraded,
    }


def job_json(result: Result) -> Json:
    return {
        "id": result.id,
        "state": result.state,
        **service_of(result),
        "response": result.response,
        "error": result.error,
    }


def answer_of(result: Result) -> Json:
    """The model's response, which says under `fleet` if it is not what the route would normally give."""
    response = result.response or {}
    if result.fallback or result.degraded:
        return response | {"fleet": response.get("fleet", {}) | service_of(result)}
    return response
