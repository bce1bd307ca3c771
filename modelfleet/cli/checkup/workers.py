"""Whether every role runs, and on the right time."""

from collections.abc import Sequence

from modelfleet.cli.checkup.findings import Finding, or_fine
from modelfleet.config.parsing import nearest
from modelfleet.config.settings import Settings
from modelfleet.store.presence import Report, needed_roles

_MOST_SKEW = 2  # seconds


def check_workers(settings: Settings, reports: Sequence[Report]) -> list[Finding]:
    needed = needed_roles(settings)
    if any(route.vetted for route in settings.routes.values()):
        needed.add("vet")
    findings = [
        Finding("workers", "fault", f"No {role} worker runs", f"Start `modelfleet worker {role}`, or `modelfleet up`")
        for role in sorted(needed - {report.role for report in reports})
    ]
    return or_fine("workers", findings, f"{len(reports)} run, and every role that is needed is among them")


def check_placement(settings: Settings, reports: Sequence[Report]) -> list[Finding]:
    hosts = {report.host for report in reports if report.role == "host"}
    return [
        Finding(
            "workers",
            "fault",
            f"{name} may run on {', '.join(model.hosts)} only, and no host worker has such a name",
            f"Start one there, or correct its `hosts`{nearest(model.hosts[0], hosts)}",
        )
        for name, model in settings.models.items()
        if hosts and model.hosts and not model.cloud and hosts.isdisjoint(model.hosts)
    ]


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
