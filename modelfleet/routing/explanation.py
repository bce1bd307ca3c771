"""A decision, laid out for whoever asks why. Made of names from fleet.toml, codes and numbers, so never of content."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from msgspec import to_builtins
from msgspec.structs import asdict

from modelfleet.config.routes import RouteSettings
from modelfleet.domain.jobs import Json
from modelfleet.domain.money import DOLLAR, format_money
from modelfleet.domain.plans import Node, Outcome, Plan
from modelfleet.routing.costs import CERTAIN, expected_cost
from modelfleet.routing.decision import NOT_APPLICABLE, Decision, Measures, fingerprints_of
from modelfleet.routing.refusals import meaning

_RULES = {
    "primary": "{model} is the route's primary",
    "fallback": "the first choice is ruled out, and {model} is the first fallback that is not",
    "vetted": "vetting has moved this class of prompt to {way}",
    "triage": "{model} answers first, and passes on what it is unsure of",
    "consultation": "the route consults several models",
    "pinned": "the job is pinned to {model}",
    "only_candidate": "{model} is the only model that meets the requirements",
    "canonical_id": "{model} and {rival} tie under the policy {policy}, so their names decide",
    "runtime": "the policy {policy} prefers where the plan of {model} runs to where that of {rival} does",
    "boundary": "the policy {policy} prefers the boundary that the plan of {model} keeps to that of {rival}",
    "nodes": "the policy {policy} prefers the plan of {model}, which has fewer nodes than that of {rival}",
}
_COMPARED = "the policy {policy} prefers {model} to {rival} on {criterion}: {ours} against {theirs}"
_UNITS = {"expected_cost": " USD", "dearest_cost": " USD", "latency": " s", "energy": " mWh"}
_NOT_APPLICABLE, _UNKNOWN = "not applicable", "unknown"


def explain(decision: Decision, outcomes: Mapping[str, Outcome], route: RouteSettings | None) -> Json:
    requirements = to_builtins(decision.needs)
    for name in requirements.keys() & {"max_cost", "max_expected_cost"}:
        requirements[name] = format_money(requirements[name])
    plan = decision.plan and _plan(decision, decision.plan, outcomes, route if decision.scoped else None)
    planned = plan["models"] if plan else ()
    rival = (
        None
        if decision.rival is None
        else {
            "models": decision.rival.models,
            "expected_cost": format_money(decision.rival.expected),
            "dearest_cost": format_money(decision.rival.dearest),
            **_measures(decision.rival.measures),
        }
    )
    return {
        "boundary": decision.boundary,
        "requirements": requirements,
        "policy": decision.policy,
        "rule": decision.rule,
        "reason": _reason(decision, plan, rival) if plan else None,
        "refusal": to_builtins(decision.refusal),
        "plan": plan,
        "rival": rival,
        "exclusions": [
            {"model": e.model, "code": e.code, "reason": meaning(e.code), "planned": e.model in planned}
            for e in decision.exclusions
        ],
        "dropped": [{"node": node, "code": decision.dropped_for} for node in decision.dropped],
        "fingerprints": fingerprints_of(decision),
    }


def _plan(decision: Decision, plan: Plan, outcomes: Mapping[str, Outcome], route: RouteSettings | None) -> Json:
    nodes = plan.nodes.values()
    assert decision.measures
    return {
        "models": list(dict.fromkeys(node.model for node in nodes if node.model)),
        "fallbacks": [node.model for node in nodes if node.kind == "fallback"],
        "expected_cost": _exact(expected_cost(plan)),
        "dearest_cost": format_money(plan.dearest),
        **_measures(decision.measures),
        "root": plan.root,
        "nodes": [_node(node, outcomes.get(node.id), route) for node in nodes],
    }


def _node(node: Node, outcome: Outcome | None, route: RouteSettings | None) -> Json:
    shown: Json = {"id": node.id, "kind": node.kind, "step": node.step}
    if node.model:
        shown |= {
            "model": node.model,
            "runtime": "cloud" if node.cloud else "local",
            "hosts": node.hosts,
            "max_output": node.max_output,
            "expected_cost": format_money(node.expected),
            "ceiling": format_money(node.ceiling),
        }
        if route and (node.release is None or node.release in route.releases):
            shown["scope"] = route.scope(node.step, node.model, node.release)
    if node.step == "confidence":
        shown["threshold"] = node.threshold
    if outcome:
        shown["outcome"] = {
            "trigger": outcome.trigger,
            "code": outcome.code,
            "cost": format_money(outcome.cost),
            "seconds": round(outcome.seconds, 3),
            "host": outcome.host,
        }
    edges = [{"on": edge.triggers, "to": edge.target, "chance": edge.chance / CERTAIN} for edge in node.edges]
    return shown | {"branches": node.branches, "edges": edges}


def _measures(measures: Measures) -> Json:
    words = {None: _UNKNOWN, NOT_APPLICABLE: _NOT_APPLICABLE}
    return {name: words.get(value, value) for name, value in asdict(measures).items()}


def _reason(decision: Decision, plan: Json, rival: Json | None) -> str:
    rule = decision.rule or ""
    way: Sequence[str] = decision.way.models if decision.way else ()
    words = {"model": plan["models"][0], "policy": decision.policy, "way": " and ".join(way)}
    if rival:
        words["rival"] = rival["models"][0]
    if rule in _RULES or not rival:
        return _RULES[rule].format(**words)
    ours, theirs = with_unit(rule, plan[rule]), with_unit(rule, rival[rule])
    hint = f" (`modelfleet qualify` times {words['rival']})" if theirs == _UNKNOWN and "latency" in rule else ""
    return _COMPARED.format(**words, criterion=rule.replace("_", " "), ours=ours, theirs=theirs) + hint


def with_unit(measure: str, value: float | str) -> str:
    if value in (_NOT_APPLICABLE, _UNKNOWN):
        return str(value)
    measure = measure.removeprefix("usual_")
    if isinstance(value, str):
        whole, _, decimals = value.partition(".")
        return f"{whole}.{decimals[:12]}{'…' if decimals[12:] else ''}{_UNITS[measure]}"
    return f"{value:.4g}{_UNITS[measure]}" if measure in _UNITS else f"{100 * value:.3g}%"


def _exact(amount: Fraction) -> str:
    """Chances are decimal, so an expected cost has an end, if a distant one."""
    whole, rest = divmod(amount, 1)
    digits = ""
    while rest:
        digit, rest = divmod(rest * 10, 1)
        digits += str(digit)
    return f"{whole // DOLLAR}.{whole % DOLLAR:012d}{digits}" if digits else format_money(whole)
