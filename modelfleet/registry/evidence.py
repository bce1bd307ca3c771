"""What a worker publishes about its machine and its models, and how a reader checks it."""

from typing import Literal, TypeAlias

from msgspec import Struct, json, msgpack

from modelfleet.domain.evidence import Accelerator, Offer, RuntimeFacts
from modelfleet.domain.privacy import Runtime
from modelfleet.probes.attestation import Attestation
from modelfleet.probes.machine import Readings
from modelfleet.registry.qualification import Binding
from modelfleet.store.secret_files import Enrolment
from modelfleet.store.secrets import Secrets
from modelfleet.store.signing import Verifier

LIFETIME = 10.0  # seconds for which a reading counts
CLOUD = "(cloud)"  # stands for the host in a cloud model's qualifications
_PURPOSE = b"modelfleet evidence 1\0"

Signature: TypeAlias = Literal["enrolled", "unenrolled", "invalid"]


class ModelEvidence(Struct, frozen=True, omit_defaults=True):
    offer: Offer
    binding: Binding
    facts: RuntimeFacts = RuntimeFacts()
    accelerator: Accelerator | None = None
    attestation: Attestation = {}
    settling: bool = False  # its automatic qualification is under way
    running: int = 0


class HostEvidence(Struct, frozen=True, omit_defaults=True):
    host: str
    runtime: Runtime
    expires: float
    models: dict[str, ModelEvidence]
    readings: Readings = Readings()
    draining: bool = False


class _Signed(Struct, frozen=True, array_like=True):
    evidence: bytes
    enrolment: Enrolment | None = None
    signature: bytes = b""


def sign(evidence: HostEvidence, secrets: Secrets) -> bytes:
    """Cloud workers, and hosts that were never enrolled, have no key to sign with."""
    body = json.encode(evidence)
    if secrets.enrolment is None:
        return msgpack.encode(_Signed(body))
    return msgpack.encode(_Signed(body, secrets.enrolment, secrets.sign_as_host(_PURPOSE + body)))


def verify(published: bytes, secrets: Secrets) -> tuple[HostEvidence, Signature]:
    """Raises msgspec.DecodeError for bytes that are no evidence."""
    signed = msgpack.decode(published, type=_Signed)
    evidence = json.decode(signed.evidence, type=HostEvidence)
    message = _PURPOSE + signed.evidence
    if signed.enrolment is None:
        return evidence, "unenrolled"
    if secrets.verify_host(signed.enrolment, evidence.host, message, signed.signature):
        return evidence, "enrolled"
    try:
        self_made = Verifier([signed.enrolment.key]).verify(message, signed.signature)
    except ValueError:  # not a key at all
        self_made = False
    return evidence, "unenrolled" if self_made else "invalid"
