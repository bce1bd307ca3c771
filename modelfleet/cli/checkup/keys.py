"""Whether this machine's secrets are whole, private, and the fleet's own."""

import stat
from collections.abc import Iterator

from modelfleet.cli.checkup.findings import Finding, or_fine
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store import issuing, membership
from modelfleet.store.connection import Store
from modelfleet.store.secret_files import SecretFiles

_GET_KEYS = "Run `modelfleet keys issue ROLE FOLDER` where the fleet's keys are, and pass that folder as --data"


def check_key_files(site: Site) -> list[Finding]:
    files = SecretFiles.under(site.data)
    try:
        held = {key["name"] for key in files.inventory()}
    except FleetError as error:
        return [Finding("keys", "fault", error.message, "Restore the data folder's secrets, and their owner")]
    if not held and not site.redis and not (site.data / "store").exists():
        return [Finding("keys", "ok", "None yet: `modelfleet up` makes them")]
    roles = [role for role, names in issuing.HELD.items() if held.issuperset(names)]
    findings = list(_exposed(files))
    if not roles:
        findings.append(Finding("keys", "fault", f"{files.path} holds no role's keys", _GET_KEYS))
    return or_fine("keys", findings, f"{files.path} serves these roles: {', '.join(roles)}")


def _exposed(files: SecretFiles) -> Iterator[Finding]:
    if any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in files.path.rglob("*") if path.is_file()):
        text = f"Files in {files.path} are open to other users"
        yield Finding("keys", "fault", text, f"Run `chmod -R go= {files.path}`")


async def check_keys_fit(site: Site, store: Store) -> list[Finding]:
    try:
        await membership.check(store, SecretFiles.under(site.data))
    except FleetError as error:
        if error.code == "conflict":  # files that cannot be read have been reported already
            return [Finding("keys", "fault", *error.message.rsplit(". ", 1))]
    return []
