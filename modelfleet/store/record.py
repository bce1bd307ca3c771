"""A job as it is stored."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct, json, msgpack

from modelfleet.config.keys import KeySettings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import FINAL_STATES, Content, Job, State
from modelfleet.domain.plans import Artifact, Outcome
from modelfleet.routing import Decision, Traits
from modelfleet.store.sealing import Key, Keyring
from modelfleet.store.secrets import Secrets

FLEET_DESK = "route"


def desk_of(device: str | None) -> str:
    """The queue that wakes a job's router. Only its own host can read a device job, so that host routes it."""
    return f"{FLEET_DESK}@{device}" if device else FLEET_DESK


class Standing(Struct, omit_defaults=True):
    """The part of a job that Lua reads and changes. Times are milliseconds, and money is in strings."""

    id: str
    format: int
    desk: str
    route: str
    key: str
    purpose: str
    band: int  # its priority, from 0 for the highest
    size: int
    deadline: int
    retention: int
    feeds: dict[str, bool]
    watchers: dict[str, bool]  # the channels of those who wait for it
    paced: bool = False  # in no hurry, so it goes no faster than vetting learns
    parent: str | None = None
    trace: str | None = None
    state: State = "queued"
    created: int = 0
    fence: int = 0  # goes up with every change that makes a router's move stale
    lane: str | None = None
    came_from: str | None = None  # the lane that a router took it from
    bound: bool = False  # to a plan, with its dearest path reserved
    attempts: dict[str, Any] = {}  # by node: those that are published or running
    losses: int = 0  # workers that died while they ran it
    cost: str = "0"
    estimated: bool = False
    streamed: str | None = None  # the node whose text the caller may have seen
    ended: int | None = None
    code: str | None = None
    retry_after: float | None = None
    model: str | None = None
    answer: str | None = None  # the node whose artifact is served
    fallback: bool = False

    @property
    def final(self) -> bool:
        return self.state in FINAL_STATES


read_standing = json.Decoder(Standing).decode
read_artifact = json.Decoder(Artifact).decode
_read_key = lru_cache(1024)(KeySettings.model_validate_json)
_read_job = msgpack.Decoder(Job).decode
_read_traits = msgpack.Decoder(Traits).decode
_read_decision = json.Decoder(Decision).decode
_read_outcome = json.Decoder(Outcome).decode
_read_content = json.Decoder(Content).decode


def keyring_of(secrets: Secrets, desk: str) -> Keyring:
    host = desk.partition("@")[2]
    if host and host != secrets.host:
        raise FleetError("permission_denied", f"This is a `device` job, which only the host {host!r} can read.")
    return secrets.keyring(device=bool(host))


def job_secret(secrets: Secrets, standing: Standing, wrapped: bytes) -> Key:
    """Each job has a key of its own. A node's key derives from it, so a worker can be given that alone."""
    return Key(keyring_of(secrets, standing.desk).open(wrapped, standing.id))


class JobRecord:
    """The fields of a job's hash, each decoded or unsealed when it is first asked for."""

    def __init__(self, flat: Sequence[bytes], secrets: Secrets) -> None:
        pairs = iter(flat)
        self._fields = {name.decode(): value for name, value in zip(pairs, pairs, strict=True)}
        self._secrets = secrets
        self._secret: Key | None = None
        self._content: Content | None = None
        self.standing = read_standing(self._fields["standing"])
        self.job = _read_job(self._fields["job"])
        self.state = self.standing.state
        self.choice = self._fields.get("choice")  # what vetting chose for it
        self.challenges = self._fields.get("challenges")  # the approvals that its plan asked for
        self.outcomes = {
            name[8:]: _read_outcome(value) for name, value in self._fields.items() if name.startswith("outcome:")
        }

    @property
    def cost(self) -> int:
        return int(self.standing.cost)

    @property
    def key(self) -> KeySettings | None:
        """What its API key allowed when it was submitted. None for the administrator's."""
        return _read_key(self._fields["key"]) if "key" in self._fields else None

    @property
    def traits(self) -> Traits:
        return _read_traits(self._fields["traits"])

    @property
    def decision(self) -> Decision | None:
        """None until a router has bound it to a plan, refused it or asked for an approval."""
        return _read_decision(self._fields["decision"]) if "decision" in self._fields else None

    @property
    def secret(self) -> Key:
        if self._secret is None:
            self._secret = job_secret(self._secrets, self.standing, self._fields["secret"])
        return self._secret

    def content(self) -> Content:
        if self._content is None:
            self._content = _read_content(self.secret.open(self._fields["content"], "content"))
        return self._content

    def artifact(self, node: str) -> Artifact:
        """Empty for a node that left nothing."""
        sealed = self._fields.get(f"artifact:{node}")
        return read_artifact(self.secret.derive(node).open(sealed, "artifact")) if sealed else Artifact()

    def note(self, node: str, outcome: Outcome, artifact: Artifact) -> dict[str, bytes]:
        """Add the end of a node that the router ran itself. Returns the fields to store."""
        fields = {
            f"outcome:{node}": json.encode(outcome),
            f"artifact:{node}": self.secret.derive(node).seal(json.encode(artifact), "artifact"),
        }
        self.outcomes[node] = outcome
        self._fields |= fields
        return fields
