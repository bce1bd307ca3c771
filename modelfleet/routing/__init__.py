"""Requirements, admission, complete plans, exact cost, selection and explanation. Pure."""

from modelfleet.routing.costs import covers, expected_cost
from modelfleet.routing.decision import Decision, Exclusion
from modelfleet.routing.explanation import explain
from modelfleet.routing.planner import Planner
from modelfleet.routing.rendering import render
from modelfleet.routing.traits import Traits, measure
from modelfleet.routing.walk import Due, Progress, progress

__all__ = [
    "Decision",
    "Due",
    "Exclusion",
    "Planner",
    "Progress",
    "Traits",
    "covers",
    "expected_cost",
    "explain",
    "measure",
    "progress",
    "render",
]
