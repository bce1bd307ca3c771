"""The JSON schemas of the OpenAPI description. Fields that only pass through to a model are left open."""

from typing import get_args

from pydantic.json_schema import models_json_schema

from modelfleet.api.batches import BatchRequest
from modelfleet.config.options import JobOptions
from modelfleet.domain.jobs import Json, State
from modelfleet.store.batches import Status

_TEXT: Json = {"type": "string"}
_WHOLE: Json = {"type": "integer"}
_NUMBER: Json = {"type": "number"}
_FLAG: Json = {"type": "boolean"}
_OBJECT: Json = {"type": "object"}
_ROUTE = _TEXT | {"description": "The name of a route."}
_USD = _TEXT | {"description": "An exact decimal amount of USD."}


def reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _shape(required: Json, **optional: Json) -> Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _or_null(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}


def _page(name: str) -> Json:
    listed = {"object": {"const": "list"}, "data": _list(reference(name)), "has_more": _FLAG}
    return _shape(listed, first_id=_or_null(_TEXT), last_id=_or_null(_TEXT))


def schemas() -> Json:
    _, generated = models_json_schema(
        [(JobOptions, "serialization"), (BatchRequest, "validation")], ref_template=reference("{model}")["$ref"]
    )
    return {**generated["$defs"], **_requests(), **_answers(), **_resources()}


def _requests() -> Json:
    fleet, tools = reference("JobOptions"), _list(_OBJECT)
    content = {"anyOf": [_TEXT, _list(_OBJECT), {"type": "null"}]}
    chat = {"model": _ROUTE, "messages": _list(_shape({"role": _TEXT}, content=content))}
    return {
        "ChatRequest": _shape(
            chat,
            fleet=fleet,
            stream=_FLAG,
            stream_options=_shape({}, include_usage=_FLAG),
            max_completion_tokens=_WHOLE,
            tools=tools,
            response_format=_OBJECT,
        ),
        "MessagesRequest": _shape(
            chat | {"max_tokens": _WHOLE}, fleet=fleet, stream=_FLAG, system=content, tools=tools
        ),
        "EmbeddingRequest": _shape(
            {"model": _ROUTE, "input": {"anyOf": [_TEXT, _list({})]}},
            fleet=fleet,
            encoding_format={"enum": ["float", "base64"]},
        ),
        "RerankRequest": _shape({"model": _ROUTE, "query": _TEXT, "documents": _list({})}, fleet=fleet, top_n=_WHOLE),
        "FileForm": _shape(
            {"file": _TEXT | {"contentMediaType": "application/jsonl"}, "purpose": {"const": "batch"}},
            **{"expires_after[anchor]": {"const": "created_at"}, "expires_after[seconds]": _WHOLE},
        ),
    }


def _answers() -> Json:
    service = {"model": _or_null(_TEXT), "cost": _USD, "estimated": _FLAG, "fallback": _FLAG, "degraded": _list(_TEXT)}
    extras = {"usage": _or_null(_OBJECT), "fleet": _shape({}, **service)}
    failure = {"code": _TEXT, "message": _TEXT}
    accepted = {"id": _TEXT, "state": {"enum": get_args(State)}}
    choice = _shape({"index": _WHOLE, "message": _OBJECT, "finish_reason": _TEXT})
    vector = _shape({"index": _WHOLE, "embedding": {"anyOf": [_list(_NUMBER), _TEXT]}})
    return {
        "Error": _shape({"error": _shape(failure | {"type": _TEXT}, job=_TEXT)}),
        "Accepted": _shape(accepted),
        "Job": _shape(accepted | service | {"response": _or_null(_OBJECT), "error": _or_null(_shape(failure))}),
        "ChatCompletion": _shape({"id": _TEXT, "model": _TEXT, "choices": _list(choice)}, **extras),
        "Message": _shape({"id": _TEXT, "model": _TEXT, "content": _list(_OBJECT), "stop_reason": _TEXT}, **extras),
        "Embeddings": _shape({"data": _list(vector)}, **extras),
        "Ranking": _shape({"results": _list(_shape({"index": _WHOLE, "relevance_score": _NUMBER}))}, **extras),
        "Events": _TEXT,
        "Lines": _TEXT,
    }


def _resources() -> Json:
    dated = {"id": _TEXT, "object": _TEXT, "created_at": _WHOLE, "expires_at": _WHOLE}
    batch = dated | dict.fromkeys(("endpoint", "input_file_id", "completion_window"), _TEXT)
    batch |= dict.fromkeys(("output_file_id", "error_file_id"), _or_null(_TEXT))
    batch |= dict.fromkeys(("metadata", "errors"), _or_null(_OBJECT))
    batch |= {"status": {"enum": get_args(Status)}}
    batch |= {"request_counts": _shape(dict.fromkeys(("total", "completed", "failed"), _WHOLE))}
    return {
        "Model": _shape({"id": _ROUTE, "object": {"const": "model"}, "created": _WHOLE, "owned_by": _TEXT}),
        "File": _shape(dated | {"filename": _TEXT, "purpose": {"enum": ["batch", "batch_output"]}, "bytes": _WHOLE}),
        "Deleted": _shape({"id": _TEXT, "object": _TEXT, "deleted": _FLAG}),
        "Batch": _shape(batch),
        **{f"{name}List": _page(name) for name in ("Model", "File", "Batch")},
    }
