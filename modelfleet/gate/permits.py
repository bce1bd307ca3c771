"""The router's signed word that exactly these bytes may go to exactly this endpoint, once."""

import hashlib
import os

import msgspec
from msgspec import Struct

from modelfleet.config.models import ModelSettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.plans import Node
from modelfleet.domain.privacy import BOUNDARY_OF, Classification
from modelfleet.gate.manifests import PART_CAP, Part, part_of, scopes_of, within_caps
from modelfleet.store.secrets import Secrets

LIFETIME = 600.0  # seconds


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
    signature: bytes


def endpoint_of(model: ModelSettings) -> tuple[str, ...]:
    """Everything that decides who receives a call, and on whose account."""
    return model.runtime, model.adapter, model.url, model.model, model.api_key_env or ""


def parts_of(path: str, body: bytes) -> dict[str, bytes]:
    return {"path": path.encode(), "body": body}


def fingerprint(manifest: Manifest) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(manifest)).digest()


def signed_bytes(permit: Permit) -> bytes:
    return b"modelfleet permit 1\0" + msgspec.msgpack.encode(permit)


def issue(
    secrets: Secrets,
    *,
    attempt: str,
    node: Node,
    model: ModelSettings,
    path: str,
    body: bytes,
    classification: Classification,
    now: float,
) -> Pass:
    """Raises FleetError for content that may not leave, whatever the plan says."""
    if not (node.model and node.cloud and model.cloud):
        raise FleetError("dispatch_refused", "The plan did not allow for a cloud call at this step.")
    if BOUNDARY_OF[classification] != "cloud" and not node.release:
        raise FleetError("dispatch_refused", f"Content that is {classification} may not leave the fleet.")
    parts = parts_of(path, body)
    if not within_caps(parts):
        raise FleetError("request_too_large", f"A request to a cloud model may hold {PART_CAP >> 20} MiB at most.")
    noise = os.urandom(32)
    salt, scopes = noise[:16], scopes_of(node)
    manifest = Manifest(salt, tuple([part_of(name, scopes, data, salt) for name, data in parts.items()]))
    permit = Permit(
        noise[16:].hex(), attempt, node.id, node.model, endpoint_of(model), now + LIFETIME, fingerprint(manifest)
    )
    return Pass(manifest, permit, secrets.sign_permit(signed_bytes(permit)))
