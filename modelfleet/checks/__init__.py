"""What stands between a proposal and a result: validators, reviews and consultations."""

from modelfleet.checks.admission import admit
from modelfleet.checks.conclusions import conclude
from modelfleet.checks.prompts import request_for

__all__ = ["admit", "conclude", "request_for"]
