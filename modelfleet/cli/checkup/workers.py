"""Whether every role runs, and on the right time."""

from collections.abc import Sequence

from modelfleet.cli.checkup.findings import Finding, or_fine
from modelfleet.config.settings import Settings
from modelfleet.store.presence import Report

_MOST_SKEW = 2  # seconds


def check_workers(settings: Settings, reports: Sequence[Report]) -> list[Finding]:
    needed = {"route"} | {"cloud" if model.cloud else "host" for model in settings.models.values()}
    if any(route.vetted for route in settings.routes.values()):
        needed.add("vet")
    findings = [
        Finding("workers", "fault", f"No {role} worker runs", f"Start `modelfleet worker {role}`, or `modelfleet up`")
        for role in sorted(needed - {report.role for report in reports})
    ]
    return or_fine("workers", findings, f"{len(reports)} run, and every role that is needed is among them")


def check_clocks(own: float, reports: Sequence[Report]) -> list[Finding]:
    """Skews are against the store's clock, which leases, permits and budgets go by."""
    skews = {"this machine": own} | {f"{report.role} on {report.host}": report.clock for report in reports}
    findings = [
        Finding(
            "clocks",
            "warning",
            f"The clock of {who} is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} Redis's",
            "Turn NTP on there and on Redis's machine: `timedatectl set-ntp true`",
        )
        for who, skew in skews.items()
        if abs(skew) > _MOST_SKEW
    ]
    return or_fine("clocks", findings, f"All are within {_MOST_SKEW} s of Redis's")
