"""The gate: the only way to a cloud endpoint."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from modelfleet.config.models import ModelSettings
from modelfleet.gate import notary
from modelfleet.gate.manifests import digest_of, within_caps
from modelfleet.gate.permits import Pass, endpoint_of, fingerprint, parts_of, signed_bytes
from modelfleet.gate.refusals import Reason, Refusal
from modelfleet.store import audit
from modelfleet.store.connection import Store
from modelfleet.store.secrets import Secrets
from modelfleet.telemetry import logs

T = TypeVar("T")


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
    if not notary.verify(secrets, signed_bytes(permit), pass_.signature) or permit.manifest != fingerprint(manifest):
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
