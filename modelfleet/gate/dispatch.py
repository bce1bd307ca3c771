"""The gate: the only way to a cloud endpoint."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias, TypeVar

from modelfleet.config.models import ModelSettings
from modelfleet.domain.errors import FleetError
from modelfleet.gate.manifests import digest_of, within_caps
from modelfleet.gate.permits import Pass, endpoint_of, fingerprint, parts_of, signed_bytes
from modelfleet.store import audit
from modelfleet.store.connection import Store
from modelfleet.store.secrets import Secrets
from modelfleet.telemetry import logs

T = TypeVar("T")
Reason: TypeAlias = Literal[
    "too_large", "forged", "other_attempt", "other_endpoint", "expired", "undeclared_part", "changed", "spent", "error"
]
_MESSAGES: dict[Reason, str] = {
    "too_large": "the request is over the size cap",
    "forged": "the permit is not signed with a key that this worker knows. Issue the cloud worker's keys again",
    "other_attempt": "the permit is for another attempt",
    "other_endpoint": "the permit is for another endpoint",
    "expired": "the permit has expired",
    "undeclared_part": "the parts are not those of the manifest",
    "changed": "the bytes are not those of the manifest",
    "spent": "the permit has been used or withdrawn",
    "error": "its checks could not be completed",
}


class Refusal(FleetError):
    """Nothing was sent."""

    def __init__(self, reason: Reason) -> None:
        super().__init__("dispatch_refused", f"The gate refused a cloud call: {_MESSAGES[reason]}.")
        self.reason = reason

    @property
    def outdated(self) -> bool:
        """The permit was genuine, but time or a change of settings overtook it. A new one may pass."""
        return self.reason in ("expired", "other_endpoint")


async def dispatch(
    secrets: Secrets,
    store: Store,
    pass_: Pass,
    *,
    attempt: str,
    node_id: str,
    model_name: str,
    model: ModelSettings,
    path: str,
    body: bytes,
    consume: Callable[[str], Awaitable[bool]],
    send: Callable[[str, bytes], Awaitable[T]],
) -> T:
    """Check, consume the permit, and only then send what was checked. `consume` is true once. Raises Refusal."""
    try:
        reason = _fault(secrets, pass_, (attempt, node_id), model_name, model, parts_of(path, body), store.now())
        if reason is None and not await consume(pass_.permit.id):
            reason = "spent"
    except Exception as error:
        logs.failure("gate_failed", error, attempt=attempt)
        reason = "error"
    if reason is None:
        return await send(path, body)
    logs.event("dispatch_refused", attempt=attempt, model=model_name, code=reason)
    # A store that is down must not turn a refusal into anything else. The line above still records it.
    with contextlib.suppress(Exception):
        await audit.record(store, "refusal", attempt=attempt, model=model_name, reason=reason, bytes=len(body))
    raise Refusal(reason)


def _fault(
    secrets: Secrets,
    pass_: Pass,
    target: tuple[str, str],
    model_name: str,
    model: ModelSettings,
    parts: dict[str, bytes],
    now: float,
) -> Reason | None:
    permit, manifest = pass_.permit, pass_.manifest
    if not within_caps(parts):
        return "too_large"
    if not secrets.verify_permit(signed_bytes(permit), pass_.signature) or permit.manifest != fingerprint(manifest):
        return "forged"
    if (permit.attempt, permit.node) != target:
        return "other_attempt"
    if (permit.model, permit.endpoint) != (model_name, endpoint_of(model)):
        return "other_endpoint"
    if not now < permit.expires:
        return "expired"
    if [part.name for part in manifest.parts] != list(parts):
        return "undeclared_part"
    for part in manifest.parts:
        if part.size != len(parts[part.name]) or part.digest != digest_of(manifest.salt, parts[part.name]):
            return "changed"
    return None
