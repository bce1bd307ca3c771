"""The secrets that a process holds. Each role reads its own files, and no other's."""

import os
import re
import socket
from pathlib import Path
from typing import Literal, Self, TypeAlias, TypeVar

from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store import issuing
from modelfleet.store.sealing import Keyring
from modelfleet.store.secret_files import Enrolment, SecretFiles
from modelfleet.store.signing import Signer, Verifier

T = TypeVar("T")
Holder: TypeAlias = Literal["producer", "route", "host", "cloud", "vet"]


class Secrets:
    def __init__(self, files: SecretFiles, role: Holder, host: str | None = None) -> None:
        self.role = role
        self.host = host or _host_name(files)
        self._files = files
        self._own = files.of_host(self.host)
        self._held: dict[str, list[bytes]] = {}
        self._rings: dict[str, Keyring] = {}
        self.reload()

    @classmethod
    def load(cls, site: Site, role: Holder, host: str | None = None) -> Self:
        return cls(SecretFiles.under(site.data), role, host)

    @staticmethod
    def ensure(site: Site, host: str | None = None) -> None:
        """Make a fleet's secrets unless it has them, and enrol this machine (or `host`) unless it is."""
        files = SecretFiles.under(site.data)
        issuing.create(files, _host_name(files))
        host = host or _host_name(files)
        if not files.of_host(host).holds("enrolment") and files.holds("operator"):
            issuing.enrol(files, host, files)

    def reload(self) -> None:
        """Take up rotated keys."""
        held = {name: self._keys(name) for name in issuing.HELD[self.role]}
        own = {name: [version.key for version in self._own.versions(name)] for name in issuing.OWN.get(self.role, ())}
        self.enrolment = self._own.decode("enrolment", Enrolment) if own.get("host") else None
        if (keys := held | own) == self._held:
            return
        self._held = keys
        for ring in self._rings.values():
            ring.reload()
        for name in ("content", "outgoing", "device"):
            if keys.get(name) and name not in self._rings:
                self._rings[name] = self._ring(name)
        self._signers = {name: Signer(keys[name][0]) for name in ("signing", "host") if keys.get(name)}
        self._verifiers: dict[str, Verifier] = {
            name: Verifier(keys[name]) for name in ("signing.pub", "operator.pub") if name in keys
        }

    @property
    def content(self) -> Keyring:
        return self._need(self._rings, "content")

    @property
    def outgoing(self) -> Keyring:
        """Seals the bytes that a cloud worker may send."""
        return self._need(self._rings, "outgoing")

    @property
    def device(self) -> Keyring | None:
        """Seals this host's `device` jobs. None where the machine is not enrolled."""
        return self._rings.get("device")

    def keyring(self, *, device: bool) -> Keyring:
        """The one that seals a job."""
        return self._need(self._rings, "device" if device else "content")

    def sign_permit(self, permit: bytes) -> bytes:
        return self._need(self._signers, "signing").sign(permit)

    def verify_permit(self, permit: bytes, signature: bytes) -> bool:
        return self._verify("signing.pub", permit, signature)

    def sign_as_host(self, message: bytes) -> bytes:
        """For a host worker whose `enrolment` is not None."""
        return self._need(self._signers, "host").sign(message)

    def verify_host(self, enrolment: Enrolment, host: str, message: bytes, signature: bytes) -> bool:
        """Whether `host` signed the message, with a key that the operator enrolled under that name."""
        enrolled = self._verify("operator.pub", Enrolment.statement(host, enrolment.key), enrolment.signature)
        return enrolled and Verifier([enrolment.key]).verify(message, signature)

    def _verify(self, name: str, message: bytes, signature: bytes) -> bool:
        if not self._need(self._verifiers, name).knows(signature):
            self.reload()
        return self._verifiers[name].verify(message, signature)

    def _keys(self, name: str) -> list[bytes]:
        if not (versions := self._files.versions(name)):
            raise FleetError(
                "permission_denied",
                f"{self._files.path} holds no {name!r} key. Point --data at the fleet's data folder, start a new fleet "
                f"with `modelfleet up`, or get this machine its keys with `modelfleet keys issue {self.role} FOLDER`.",
            )
        return [version.key for version in versions]

    def _ring(self, name: str) -> Keyring:
        files = self._own if name == "device" else self._files
        return Keyring(name, lambda: [version.key for version in files.versions(name)])

    def _need(self, held: dict[str, T], name: str) -> T:
        if name not in held:
            fix = (
                f"Enrol it with `modelfleet keys enrol {self.host} FOLDER`."
                if name in issuing.OWN.get(self.role, ())
                else "Run this in a role that does."
            )
            raise FleetError("permission_denied", f"This {self.role} process holds no {name!r} key. {fix}")
        return held[name]


def admin_key(site: Site) -> str:
    """The administrator's API key."""
    if given := os.environ.get("MODELFLEET_API_KEY", "").strip():
        return given
    if stored := (SecretFiles.under(site.data).read("admin-key") or b"").strip():
        return stored.decode()
    raise FleetError(
        "permission_denied",
        f"There is no administrator's key in {admin_key_path(site)}. Set MODELFLEET_API_KEY, or run `modelfleet up`.",
    )


def admin_key_path(site: Site) -> Path:
    return SecretFiles.under(site.data).path / "admin-key"


def _host_name(files: SecretFiles) -> str:
    # The name is kept, since a laptop's or a container's own changes and its `device` jobs would be stranded.
    named = os.environ.get("MODELFLEET_HOST") or (files.read("host-name") or b"").decode().strip()
    return named or re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname()).lstrip("._-")[:100] or "localhost"
