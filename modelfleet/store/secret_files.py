"""The files of a data folder's `secrets`: one per secret, closed to other users, each replaced in one step."""

import os
import re
import tempfile
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json

T = TypeVar("T")
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_KEY_FILE = re.compile(r"content|outgoing|(signing|operator)(\.pub)?|hosts/.+/(device|host)")


class Version(Struct, frozen=True):
    key: bytes
    fleet: str
    number: int  # counts rotations
    created: float
    staged: bool = False  # known to every reader, but not yet used

    def __repr__(self) -> str:
        return f"Version(created={self.created})"


class _Versions(Struct):
    format: Literal[1]
    versions: list[Version]  # the one in use comes first


class Enrolment(Struct, frozen=True):
    """The operator's word that a public key is a host's."""

    host: str
    key: bytes
    signature: bytes

    @staticmethod
    def statement(host: str, key: bytes) -> bytes:
        return b"modelfleet enrolment 1\0%b\0%b" % (host.encode(), key)


class SecretFiles:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def under(cls, data: Path) -> "SecretFiles":
        return cls(data / "secrets")

    def of_host(self, host: str) -> "SecretFiles":
        if not _HOST_NAME.fullmatch(host):
            raise FleetError(
                "invalid_config",
                f"{host[:100]!r} cannot name a host. Use letters, digits, dots, dashes or underscores.",
            )
        return SecretFiles(self.path / "hosts" / host)

    def hosts(self) -> list[str]:
        return sorted(path.parent.name for path in self.path.glob("hosts/*/enrolment"))

    def holds(self, name: str) -> bool:
        return self.read(name) is not None

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise FleetError("permission_denied", f"Cannot read {self.path / name}: {error.strerror}.") from None

    def decode(self, name: str, shape: type[T]) -> T | None:
        if (stored := self.read(name)) is None:
            return None
        try:
            return msgspec.json.decode(stored, type=shape)
        except msgspec.DecodeError:
            raise FleetError(
                "invalid_config", f"{self.path / name} is damaged, or from a later release. Restore it from a backup."
            ) from None

    def versions(self, name: str) -> list[Version]:
        stored = self.decode(name, _Versions)
        return stored.versions if stored else []

    def inventory(self) -> list[Json]:
        """Each version of each key, without its value."""
        names = sorted(path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file())
        return [
            {
                "name": name,
                "state": "staged" if held.staged else "earlier" if index else "in use",
                "created": held.created,
            }
            for name in names
            if _KEY_FILE.fullmatch(name)
            for index, held in enumerate(self.versions(name))
        ]

    def write(self, name: str, stored: bytes) -> None:
        try:
            for folder in (*reversed(self.path.parents), self.path):
                if not folder.is_dir():  # `parents=True` would leave the outer ones open to other users
                    folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path, delete=False) as draft:
                draft.write(stored)
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(self.path / name)
        except OSError as error:
            raise FleetError("permission_denied", f"Cannot write {self.path / name}: {error.strerror}.") from None

    def write_versions(self, name: str, versions: list[Version]) -> None:
        self.write(name, msgspec.json.encode(_Versions(1, versions)))
