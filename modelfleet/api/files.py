"""`/v1/files`: the inputs and outputs of batches."""

from typing import Literal

from pydantic import PositiveInt
from starlette.responses import Response, StreamingResponse

from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.pages import PAGE_QUERY, page
from modelfleet.api.replies import reply
from modelfleet.api.uploads import Upload
from modelfleet.config.base import Section
from modelfleet.config.parsing import parse
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.store.files import PREFIX, File


class Lifetime(Section):
    anchor: Literal["created_at"] = "created_at"
    seconds: PositiveInt


class FileForm(Section):
    purpose: Literal["batch"]
    expires_after: Lifetime | None = None


def lifetime(asked: Lifetime | None, retention: float) -> int:
    return int(min(asked.seconds, retention) if asked else retention)


async def owned_file(call: Call, file_id: str) -> File:
    file = await call.front.batches.files.find(file_id)
    if file is None or not call.sees(file.owner):
        raise FleetError("not_found", "This API key has no file with that id. It may have expired")
    return file


@endpoint("POST", "/v1/files", takes="FileForm", gives="File")
async def upload_file(call: Call) -> Response:
    """Upload a batch's input, as JSON Lines."""
    if call.key and call.key.boundary == "device":
        message = "This key's content may not leave its host, and files are shared by the fleet. Use `modelfleet run`"
        raise FleetError("permission_denied", message)
    files, limits = call.front.batches.files, (await call.fleet.settings()).limits
    file_id, upload = files.new_id(), Upload(call, limits.upload)
    try:
        async for chunk in upload.chunks():
            await files.append(file_id, chunk, room=int(limits.files))
        form, now = _form(upload), int(call.fleet.store.now())
        expires = now + lifetime(form.expires_after, limits.file_retention)
        file = File(file_id, call.owner, upload.filename or "", form.purpose, upload.size, now, expires)
        await files.keep(file, retention=limits.file_retention)
    except Exception:
        await files.delete(file_id)
        raise
    return reply(_file_json(file))


@endpoint("GET", "/v1/files", gives="FileList", query=PAGE_QUERY | {"purpose": "`batch` or `batch_output`."})
async def list_files(call: Call) -> Response:
    """List this key's files."""

    async def load(file_id: str) -> Json | None:
        file = await call.front.batches.files.find(file_id)
        return _file_json(file) if file and call.query_params.get("purpose") in (None, file.purpose) else None

    return await page(call, PREFIX, load)


@endpoint("GET", "/v1/files/{id}", gives="File")
async def read_file(call: Call) -> Response:
    """Describe a file."""
    return reply(_file_json(await owned_file(call, call.path_params["id"])))


@endpoint("GET", "/v1/files/{id}/content", gives="Lines")
async def download_file(call: Call) -> Response:
    """Download a file."""
    file = await owned_file(call, call.path_params["id"])
    headers = {"content-length": str(file.bytes), "x-content-type-options": "nosniff"}
    return StreamingResponse(call.front.batches.files.read(file), 200, headers, "application/octet-stream")


@endpoint("DELETE", "/v1/files/{id}", gives="Deleted")
async def delete_file(call: Call) -> Response:
    """Delete a file that no unfinished batch reads."""
    file, batches = await owned_file(call, call.path_params["id"]), call.front.batches
    for batch_id, _ in await batches.open():
        if (batch := await batches.find(batch_id)) and batch.order.source.id == file.id:
            raise FleetError("conflict", f"{batch_id} is still reading this file. Cancel it, or let it end")
    await batches.files.delete(file.id)
    return reply({"id": file.id, "object": "file", "deleted": True})


def _form(upload: Upload) -> FileForm:
    given: Json = {name: value.decode(errors="replace") for name, value in upload.fields.items()}
    nested = {name: f"expires_after[{name}]" for name in Lifetime.model_fields}
    if expires_after := {name: given.pop(field) for name, field in nested.items() if field in given}:
        given["expires_after"] = expires_after
    return parse(FileForm, given, code="invalid_request")


def _file_json(file: File) -> Json:
    shown = ("id", "filename", "purpose", "bytes", "created_at", "expires_at")
    return {name: getattr(file, name) for name in shown} | {"object": "file", "status": "processed"}


routes = [upload_file, list_files, read_file, download_file, delete_file]
