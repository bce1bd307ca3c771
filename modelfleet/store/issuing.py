"""Making, handing out and rotating secrets."""

import os
import secrets
import shutil
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from modelfleet.domain.errors import FleetError
from modelfleet.store.secret_files import Enrolment, SecretFiles, Version
from modelfleet.store.signing import Signer

# The fleet's keys that each role holds. `operator`, which enrols hosts, stays with the operator.
HELD = {
    "producer": ("content", "operator.pub"),
    "route": ("content", "outgoing", "signing", "operator.pub"),
    "host": ("content", "operator.pub"),
    "cloud": ("outgoing", "signing.pub"),
    "vet": ("content", "operator.pub"),
}
# The keys of its own machine that a role holds, once that is enrolled.
OWN = {"producer": ("device",), "host": ("device", "host")}
SHARED = ("content", "outgoing", "signing", "operator")
_PAIRS = ("signing", "operator")


def create(files: SecretFiles, host: str) -> None:
    """Make a new fleet's secrets, all or none. An existing folder is left alone: a lost key is never made anew."""
    if files.path.is_dir() and any(files.path.iterdir()):
        return
    files.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = SecretFiles(Path(tempfile.mkdtemp(dir=files.path.parent)))
    fleet = secrets.token_hex(8)
    for name in SHARED:
        _store(draft, name, [_fresh(fleet)])
    rotate_admin_key(draft)
    enrol(draft, host, draft)
    try:
        draft.path.rename(files.path)
    except OSError:
        shutil.rmtree(draft.path)
        if not files.holds("content"):  # else another process was first
            raise


def rotate_admin_key(files: SecretFiles) -> None:
    files.write("admin-key", f"mf-{secrets.token_urlsafe(32)}\n".encode())


def issue(fleet: SecretFiles, role: str, target: SecretFiles) -> tuple[str, ...]:
    """Copy what a role holds, and return the names. The HTTP front is a producer with the administrator's key."""
    names = (*HELD["producer"], "admin-key") if role == "front" else HELD[role]
    copies = {name: fleet.read(name) for name in names}
    for name, stored in copies.items():
        if stored is None:
            raise _not_here(fleet, name)
        if name != "admin-key":
            _check_replaceable(name, fleet.versions(name), target)
    for name, stored in copies.items():
        target.write(name, stored or b"")
    return names


def enrol(fleet: SecretFiles, host: str, target: SecretFiles) -> None:
    """Give a host its own keys and vouch for them. Keys that it already has are kept, with its `device` jobs."""
    current = _versions(fleet, "operator")[0]
    operator = Signer(current.key)
    own = target.of_host(host)
    for name in OWN["host"]:
        if not own.versions(name):
            own.write_versions(name, [_fresh(current.fleet)])
    key = Signer(own.versions("host")[0].key).public
    own.write("enrolment", msgspec.json.encode(Enrolment(host, key, operator.sign(Enrolment.statement(host, key)))))
    if not target.holds("host-name"):
        target.write("host-name", f"{host}\n".encode())


def rotate(files: SecretFiles, name: str, *, stage: bool = False) -> None:
    """Put a new version in use: the staged one if there is one. Earlier versions still open and verify."""
    _check_operator(files)
    versions = _versions(files, name)
    staged = next((version for version in versions if version.staged), None)
    new = staged or _fresh(versions[0].fleet, versions[0].number + 1)
    earlier = [version for version in versions if not version.staged]
    new = replace(new, staged=stage, created=time.time())
    _store(files, name, [*earlier, new] if stage else [new, *earlier])


def retire(files: SecretFiles, name: str) -> int:
    """Forget the versions that were rotated out, and count them."""
    _check_operator(files)
    current, *others = _versions(files, name)
    staged = [version for version in others if version.staged]
    if name == "operator":  # the hosts of this very folder stay enrolled
        for host in files.hosts():
            enrol(files, host, files)
    _store(files, name, [current, *staged])
    return len(others) - len(staged)


def _fresh(fleet: str, number: int = 1) -> Version:
    return Version(os.urandom(32), fleet, number, time.time())


def _check_replaceable(name: str, ours: list[Version], target: SecretFiles) -> None:
    """A key that exists only in the target must not be overwritten, unless it is one that was retired here."""
    theirs = target.versions(name)
    if theirs and theirs[0].fleet != ours[0].fleet:
        raise FleetError("conflict", f"{target.path} holds another fleet's {name!r} key. Choose another folder.")
    if max((version.number for version in theirs), default=0) > max(version.number for version in ours):
        raise FleetError("conflict", f"{target.path} holds a newer {name!r} key. Is --data an old copy?")


def _check_operator(files: SecretFiles) -> None:
    if not files.holds("operator"):
        raise FleetError(
            "permission_denied",
            f"{files.path} is not the fleet's own data folder. Change keys there, and issue them again.",
        )


def _versions(files: SecretFiles, name: str) -> list[Version]:
    if not (versions := files.versions(name)):
        raise _not_here(files, name)
    return versions


def _store(files: SecretFiles, name: str, versions: list[Version]) -> None:
    # The public half goes first, so that nothing is signed before it can be verified.
    if name in _PAIRS:
        files.write_versions(f"{name}.pub", [replace(version, key=Signer(version.key).public) for version in versions])
    files.write_versions(name, versions)


def _not_here(files: SecretFiles, name: str) -> FleetError:
    return FleetError(
        "permission_denied",
        f"{files.path} holds no {name!r} key. Point --data at the folder that `modelfleet up` or "
        "`modelfleet keys init` made.",
    )
