"""How many of a batch's jobs may be under way at once. More would be served before vetting had learnt anything."""

from collections.abc import Mapping

from modelfleet.config.vetting import Vetting
from modelfleet.vetting.audits import BLOCK
from modelfleet.vetting.state import RouteState

_AHEAD = 32  # jobs that must have ended for each that is under way: learning takes several round trips
_PATIENCE = 1500  # jobs, after which a route that has saved nothing no longer slows down for each new mix


def pace_of(state: RouteState, shares: Mapping[str, float], vetting: Vetting) -> int:
    account = state.account
    in_vain = account.jobs > _PATIENCE and (account.saved.cost, account.saved.seconds) <= (0, 0)
    pace = float(account.jobs if in_vain else state.mix.steady) / _AHEAD
    if busiest := max((shares.get(name, 0) for name in state.ways), default=0):
        # A class's lag is the gap between two audits, and what is under way during a job and then during its audit.
        pace = min(pace, (vetting.audit_lag - 1.5 * BLOCK) / 2 / busiest)
    return max(int(pace), vetting.least_pace)
