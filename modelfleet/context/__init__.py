"""What a job's models may see: its classification, its documents' sections, and redacted parts."""

from modelfleet.context.classification import classify
from modelfleet.context.views import View, view_for

__all__ = ["View", "classify", "view_for"]
