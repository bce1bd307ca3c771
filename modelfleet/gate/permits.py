"""The router's signed word that exactly these bytes may go to exactly this endpoint, once."""

import hashlib
import os

import msgspec
from msgspec import Struct

from modelfleet.config.models import ModelSettings
from modelfleet.config.routes import RouteSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.jobs import Job
from modelfleet.domain.plans import Node
from modelfleet.domain.privacy import BOUNDARY_OF
from modelfleet.gate.manifests import Part, part_of, within_caps
from modelfleet.gate.notary import Notary, Signature
from modelfleet.gate.refusals import Refusal
from modelfleet.store.approvals import read_challenges
from modelfleet.store.record import JobRecord

LIFETIME = 120.0  # seconds; the sweep has a permit that is left waiting replaced well before


class Permit(Struct, frozen=True, array_like=True):
    id: str
    attempt: str
    node: str
    model: str
    endpoint: tuple[str, ...]
    expires: float
    manifest: bytes  # the digest of the manifest


class Manifest(Struct, frozen=True, array_like=True):
    salt: bytes
    parts: tuple[Part, ...]


class Pass(Struct, frozen=True, array_like=True):
    """What a cloud worker shows at the gate."""

    manifest: Manifest
    permit: Permit
    signature: Signature


def endpoint_of(model: ModelSettings) -> tuple[str, ...]:
    """Everything that decides who receives a call, and on whose account."""
    return model.runtime, model.adapter, model.url, model.model, model.api_key_env or ""


def parts_of(path: str, body: bytes) -> dict[str, bytes]:
    return {"path": path.encode(), "body": body}


def fingerprint(manifest: Manifest) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(manifest)).digest()


def signed_bytes(permit: Permit) -> bytes:
    return msgspec.msgpack.encode(permit)


async def issue(
    notary: Notary,
    record: JobRecord,
    settings: Settings,
    *,
    attempt: str,
    node: Node,
    path: str,
    body: bytes,
    now: float,
) -> Pass:
    """Raises Refusal for bytes that may not leave, whatever the plan says: settings may have changed since."""
    route, model = settings.route_of(record.job), settings.models.get(node.model or "")
    if not (node.model and node.cloud and model and model.cloud and _may_leave(record.job, route, node)):
        raise Refusal("boundary")
    scope = route.scope(node.step, node.model, node.release)
    for challenge in read_challenges(record.challenges):
        if challenge.subject == "cloud" and not challenge.covers(node.id, model.url, scope):
            raise Refusal("unapproved")
    parts = parts_of(path, body)
    if not within_caps(parts):
        raise Refusal("too_large")
    noise = os.urandom(32)
    salt, permit_id = noise[:16], noise[16:].hex()
    manifest = Manifest(salt, tuple([part_of(name, scope, data, salt) for name, data in parts.items()]))
    permit = Permit(permit_id, attempt, node.id, node.model, endpoint_of(model), now + LIFETIME, fingerprint(manifest))
    return Pass(manifest, permit, await notary.sign(signed_bytes(permit)))


def _may_leave(job: Job, route: RouteSettings, node: Node) -> bool:
    if node.release:
        return job.boundary != "device" and node.release in route.releases
    return job.boundary == route.boundary == BOUNDARY_OF[job.classification] == "cloud"
