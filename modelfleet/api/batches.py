"""`/v1/batches`, as OpenAI's."""

from typing import Annotated, Literal

import msgspec
from pydantic import Field, StringConstraints
from starlette.responses import Response

from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.files import Lifetime, lifetime, owned_file
from modelfleet.api.pages import PAGE_QUERY, page
from modelfleet.api.replies import reply
from modelfleet.config.base import Section
from modelfleet.config.parsing import parse
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.store import listing
from modelfleet.store.batches import PREFIX, Order, StoredBatch

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600}
_TIMED = ("in_progress", "cancelling", "completed", "failed", "expired", "cancelled")
_Note = Annotated[str, StringConstraints(max_length=512)]


class BatchRequest(Section):
    input_file_id: str
    endpoint: Literal["/v1/chat/completions", "/v1/embeddings", "/v1/rerank"]
    completion_window: str = Field("24h", pattern=r"^[1-9][0-9]{0,6}[smhd]$")
    metadata: dict[_Note, _Note] | None = Field(None, max_length=16)
    output_expires_after: Lifetime | None = None


@endpoint("POST", "/v1/batches", takes="BatchRequest", gives="Batch")
async def create_batch(call: Call) -> Response:
    """Run an uploaded file of requests.

    Each line is a job of this key. A line that cannot be read goes to the error file, and the rest still run.
    """
    asked = parse(BatchRequest, await call.document(), code="invalid_request")
    batches, limits = call.front.batches, (await call.fleet.settings()).limits
    window = int(asked.completion_window[:-1]) * _SECONDS[asked.completion_window[-1]]
    if window > limits.deadline:
        raise FleetError("invalid_request", f"`completion_window` is over {limits.deadline:g} s (`limits.deadline`)")
    source, now = await owned_file(call, asked.input_file_id), call.fleet.store.now()
    if source.purpose != "batch":
        raise FleetError("invalid_request", f"{source.id} is a batch's output, not an input")
    if source.expires_at < (needed := int(now + window + limits.retention)):
        await batches.files.keep(msgspec.structs.replace(source, expires_at=needed), retention=limits.file_retention)
    order = Order(
        id=listing.new_id(PREFIX, now),
        owner=call.owner,
        endpoint=asked.endpoint,
        source=source,
        output_file=batches.files.new_id(),
        error_file=batches.files.new_id(),
        completion_window=asked.completion_window,
        metadata=asked.metadata,
        created_at=int(now),
        expires_at=int(now + window),
        kept_until=int(now + window + limits.file_retention),
        output_lifetime=lifetime(asked.output_expires_after, limits.file_retention),
    )
    await batches.create(order, lifetime=limits.deadline + limits.file_retention)
    made = await _owned_batch(call, order.id)
    call.front.batches_changed.set()
    return reply(_batch_json(made))


@endpoint("GET", "/v1/batches", gives="BatchList", query=PAGE_QUERY)
async def list_batches(call: Call) -> Response:
    """List this key's batches."""

    async def load(batch_id: str) -> Json | None:
        batch = await call.front.batches.find(batch_id)
        return _batch_json(batch) if batch else None

    return await page(call, PREFIX, load)


@endpoint("GET", "/v1/batches/{id}", gives="Batch")
async def read_batch(call: Call) -> Response:
    """Read a batch's status and counts."""
    return reply(_batch_json(await _owned_batch(call, call.path_params["id"])))


@endpoint("POST", "/v1/batches/{id}/cancel", gives="Batch")
async def cancel_batch(call: Call) -> Response:
    """Cancel a batch. The answers that it already has are kept."""
    batch_id = (await _owned_batch(call, call.path_params["id"])).order.id
    await call.front.batches.move(batch_id, ("validating", "in_progress"), "cancelling")
    cancelled = await _owned_batch(call, batch_id)
    call.front.batches_changed.set()
    return reply(_batch_json(cancelled))


async def _owned_batch(call: Call, batch_id: str) -> StoredBatch:
    batch = await call.front.batches.find(batch_id)
    if batch is None or not call.sees(batch.order.owner):
        raise FleetError("not_found", "This API key has no batch with that id. It may have expired")
    return batch


def _batch_json(batch: StoredBatch) -> Json:
    order, numbers = batch.order, batch.numbers
    counts = {name: numbers.get(name, 0) for name in ("total", "completed", "failed")}
    ended = batch.status not in ("validating", "in_progress", "cancelling")
    errors = batch.error and {"object": "list", "data": [{"code": "invalid_request", "message": batch.error}]}
    return {
        **{name: getattr(order, name) for name in ("id", "endpoint", "completion_window", "metadata")},
        "object": "batch",
        "status": batch.status,
        "input_file_id": order.source.id,
        "output_file_id": order.output_file if ended and counts["completed"] else None,
        "error_file_id": order.error_file if ended and counts["failed"] else None,
        "request_counts": counts,
        "errors": errors,
        "created_at": order.created_at,
        "expires_at": order.expires_at,
        **{f"{status}_at": numbers.get(f"{status}_at") for status in _TIMED},
    }


routes = [create_batch, list_batches, read_batch, cancel_batch]
