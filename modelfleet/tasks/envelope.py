"""All that a worker is told about an attempt. A cloud worker can open this, and nothing else of the job."""

from msgspec import Struct, msgpack

from modelfleet.adapters import Encoded
from modelfleet.domain.jobs import Kind, Purpose
from modelfleet.gate.permits import Pass
from modelfleet.registry.live import Workload
from modelfleet.store.secrets import Secrets


class Envelope(Struct, frozen=True, array_like=True):
    node: str
    model: str
    route: str
    kind: Kind
    purpose: Purpose
    settings: str  # the version that it was encoded under
    encoded: Encoded
    secret: bytes  # seals the reply
    ceiling: str
    prompt_bytes: int
    live: bool  # its text goes to the caller as it arrives
    answers: bool  # as against reviewing or arbitrating
    checked: bool  # a check follows its answer
    workload: Workload | None  # what its answer counts under, if it is a live one
    trace: str | None
    pass_: Pass | None


_read = msgpack.Decoder(Envelope).decode
_DEVICE, _FLEET, _CLOUD = b"d", b"f", b"c"


def seal(secrets: Secrets, attempt: str, envelope: Envelope, *, device: bool) -> bytes:
    mark = _CLOUD if envelope.pass_ else _DEVICE if device else _FLEET
    keyring = secrets.outgoing if envelope.pass_ else secrets.keyring(device=device)
    return keyring.seal(msgpack.encode(envelope), attempt, mark)


def unseal(secrets: Secrets, attempt: str, sealed: bytes) -> Envelope:
    mark = sealed[:1]
    keyring = secrets.outgoing if mark == _CLOUD else secrets.keyring(device=mark == _DEVICE)
    return _read(keyring.open(memoryview(sealed)[1:], attempt))
