"""An explanation as text, with its plan drawn as a tree."""

from collections.abc import Iterator

from modelfleet.domain.jobs import Json
from modelfleet.routing.explanation import with_unit
from modelfleet.routing.refusals import meaning

_MEASURES = (
    "expected_cost",
    "dearest_cost",
    "usual_latency",
    "latency",
    "usual_energy",
    "energy",
    "pressure",
    "failure",
    "fallback_exposure",
)
_STEPS = {
    "validate": "validators",
    "confidence": "confidence of at least {threshold}",
    "agree": "both must agree",
    "aggregate": "weigh the consultants' answers",
    "arbitrate": "serve the alternatives, unresolved",
}


def render(explanation: Json) -> str:
    return "\n".join(_lines(explanation))


def _lines(told: Json) -> Iterator[str]:
    subject = (
        f"Job {told['job']}: {told['state']}, {told['cost']} USD spent" if told["job"] else "Dry run: nothing sent"
    )
    yield subject
    yield f"Route {told['route'] or '(none)'}, classified {told['classification']}, boundary {told['boundary']}"
    if told["requirements"]:
        values = {name: " ".join(v) if isinstance(v, list | tuple) else v for name, v in told["requirements"].items()}
        yield "Requires " + ", ".join(f"{name} {value}" for name, value in values.items())
    if told["job"] and told["forecast"]:
        yield "It is not bound to a plan yet. What follows holds as of now."
    if plan := told["plan"]:
        yield from ("", f"Decided by {told['rule']}: {told['reason']}.", "")
        yield from _Tree(plan).lines()
        yield ""
        yield from (f"{name.replace('_', ' ').capitalize():<19}{with_unit(name, plan[name])}" for name in _MEASURES)
        yield f"{'Fallbacks':<19}{', '.join(plan['fallbacks']) or 'none'}"
    elif told["refusal"]:
        yield from ("", f"No plan: {told['refusal']['code']}.")
        if not told["exclusions"]:
            yield told["refusal"]["message"]
    else:
        yield from ("", "No plan has been made for it.")
    yield from _section("Dropped", [f"{d['node']}: {meaning(d['code'])} ({d['code']})" for d in told["dropped"]])
    yield from _section("Excluded", [_exclusion(exclusion) for exclusion in told["exclusions"]])
    approvals = [f"{a['subject']}: {a['state']}. {a['reason']} {a['id'] or ''}".rstrip() for a in told["approvals"]]
    if plan:
        yield from _section("Approvals", approvals or ["none needed"])
        yield from ("", f"Fingerprint {told['fingerprints']['decision'][:16]}")


def _exclusion(told: Json) -> str:
    kept = ". It stays in the plan, but not as the first choice" if told["planned"] else ""
    return f"{told['model']}: {told['reason']} ({told['code']}){kept}"


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield from ("", title, *(f"  {line}" for line in lines))


class _Tree:
    """A node that several paths reach is drawn once, under the last try that leads to it. The others name it."""

    def __init__(self, plan: Json) -> None:
        self._root = plan["root"]
        self._nodes = {node["id"]: node for node in plan["nodes"]}
        self._parents: dict[str, str] = {}
        for node in sorted(plan["nodes"], key=lambda node: node["kind"] != "validation"):
            self._parents |= {edge["to"]: node["id"] for edge in node["edges"]}

    def lines(self) -> Iterator[str]:
        return self._draw(self._nodes[self._root], "", "")

    def _draw(self, node: Json, lead: str, indent: str) -> Iterator[str]:
        yield lead + _label(node)
        onward = [("side by side", branch) for branch in node["branches"]]
        onward += [(f"{', '.join(e['on'])} ({with_unit('chance', e['chance'])})", e["to"]) for e in node["edges"]]
        onward.sort(key=lambda step: self._is_drawn_under(node, step[1]))
        if "scope" in node:
            yield f"{indent}{'│' if onward else ' '}  sees {node['scope']}"
        for place, (when, target) in enumerate(onward, 1):
            twig, stem = ("└─ ", "   ") if place == len(onward) else ("├─ ", "│  ")
            if self._is_drawn_under(node, target):
                yield from self._draw(self._nodes[target], f"{indent}{twig}{when} → ", indent + stem)
            else:
                yield f"{indent}{twig}{when} → {target}"

    def _is_drawn_under(self, node: Json, target: str) -> bool:
        return target in node["branches"] or self._parents[target] == node["id"]


def _label(node: Json) -> str:
    if "model" in node:
        what = node["kind"].replace("_", " ") if node["step"] == "answer" else node["step"]
        where = " on ".join(filter(None, (node["runtime"], ", ".join(node["hosts"]))))
        label = f"{node['id']}: {what}, {node['model']} ({where}), at most {node['ceiling']} USD"
    else:
        label = f"{node['id']}: {_STEPS[node['step']].format(**node)}"
    if ran := node.get("outcome"):
        facts = [
            ran["trigger"],
            ran["code"],
            *((f"{ran['cost']} USD", f"{ran['seconds']} s") if "model" in node else ()),
        ]
        label += f"  [{', '.join(filter(None, facts))}]"
    return label
