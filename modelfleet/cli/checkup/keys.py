"""Whether this machine's secrets are whole, private, and the fleet's own."""

import stat
from collections.abc import Iterator

from modelfleet.cli.checkup.findings import Finding, or_fine
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store import issuing, keys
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


async def check_key_fits(client: AsyncClient) -> list[Finding]:
    """Tried on the latest job, where this machine has a content key."""
    latest = await client.store.call("ZRANGE", keys.ENDED, -1, -1) + await client.store.call(
        "ZRANGE", keys.DEADLINES, -1, -1
    )
    try:
        record = await client.job(latest[-1].decode()).record() if latest else None
    except FleetError:  # it has just expired, or this role holds no content key
        return []
    try:
        if record and record.job.boundary != "device":
            record.content()
    except FleetError:
        return [Finding("keys", "fault", "This machine's content key does not open the store's latest job", _GET_KEYS)]
    return []
