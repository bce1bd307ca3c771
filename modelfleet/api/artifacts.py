"""The sealed artifacts that a result refers to."""

import asyncio

from starlette.responses import Response

from modelfleet.api.endpoints import Call, endpoint
from modelfleet.api.jobs import readable
from modelfleet.api.replies import reply
from modelfleet.config.options import read_options
from modelfleet.config.parsing import nearest
from modelfleet.context.sections import split
from modelfleet.domain.errors import FleetError


@endpoint("GET", "/v1/jobs/{id}/nodes/{node}")
async def node_artifact(call: Call) -> Response:
    """What one node of a job produced: an answer, or the reasons why it has none."""
    record, node = await (await readable(call)).record(), call.path_params["node"]
    if node not in record.outcomes:
        raise FleetError("not_found", f"No node named {node[:100]!r} has run{nearest(node, record.outcomes)}")
    artifact = record.artifact(node)
    response = artifact.proposal and artifact.proposal.response
    return reply({"node": node, "model": artifact.model, "response": response, "reasons": artifact.reasons})


@endpoint("GET", "/v1/jobs/{id}/documents/{name:path}")
async def document_artifact(call: Call) -> Response:
    """One of a job's documents, in the sections that answers cite."""
    record, name = await (await readable(call)).record(), call.path_params["name"]
    documents = {document.name: document for document in read_options(record.content().options).documents}
    if name not in documents:
        raise FleetError("not_found", f"The job has no document named {name[:100]!r}{nearest(name, documents)}")
    sections = await asyncio.to_thread(split, documents[name].text)
    listed = [{"number": section.number, "text": section.text} for section in sections]
    return reply({"name": name, "classification": documents[name].classification, "sections": listed})


routes = [node_artifact, document_artifact]
