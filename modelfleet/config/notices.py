"""How a backend learns that a job has ended."""

from modelfleet.config.base import Section


class JobNotices(Section):
    @property
    def wants_notice(self) -> bool:
        return False


class FleetNotices(Section):
    """Where notices may go."""
