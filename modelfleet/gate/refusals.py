"""Why a cloud call did not leave."""

from typing import Literal, TypeAlias

from modelfleet.domain.errors import FleetError
from modelfleet.gate.manifests import PART_CAP

Reason: TypeAlias = Literal[
    "boundary",
    "unapproved",
    "too_large",
    "forged",
    "other_attempt",
    "other_endpoint",
    "expired",
    "undeclared_part",
    "changed",
    "spent",
    "error",
]
_MESSAGES: dict[Reason, str] = {
    "boundary": "this step's content may not leave the fleet",
    "unapproved": "this step's endpoint or scope has changed since the approval. Send the job again",
    "too_large": f"the request is over {PART_CAP >> 20} MiB",
    "forged": "the permit is not signed with a key that this worker knows. Issue the cloud worker's keys again",
    "other_attempt": "the permit is for another attempt",
    "other_endpoint": "the permit is for another endpoint",
    "expired": "the permit has expired",
    "undeclared_part": "the parts are not those of the manifest",
    "changed": "the bytes are not those of the manifest",
    "spent": "the permit has been used or withdrawn",
    "error": "its checks could not be completed",
}


class Refusal(FleetError):
    """Nothing was sent."""

    def __init__(self, reason: Reason) -> None:
        super().__init__("dispatch_refused", f"The gate refused a cloud call: {_MESSAGES[reason]}.")
        self.reason = reason

    @property
    def outdated(self) -> bool:
        """The permit was genuine, but time or a change of settings overtook it. A new one may pass."""
        return self.reason in ("expired", "other_endpoint")
