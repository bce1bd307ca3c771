"""Pure: classes, answer comparison, the sequential test and the next routing plan."""

from modelfleet.vetting.answers import same_answer

__all__ = ["same_answer"]
