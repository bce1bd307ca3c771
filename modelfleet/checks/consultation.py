"""Weighing consultants' answers. What is served is one consultant's own answer, or the alternatives: never a blend."""

from collections.abc import Sequence

from msgspec import Struct

from modelfleet.checks.answers import Examiner
from modelfleet.checks.citations import Evidence, Sources
from modelfleet.checks.reading import answer_in, as_text, json_in, normal
from modelfleet.domain.jobs import Json, text_of
from modelfleet.domain.plans import Artifact, Proposal

_MOST_ITEMS = 200  # claims or assumptions of one consultant


class Opinion(Struct, frozen=True):
    model: str
    answer: str
    claims: list[Json]
    assumptions: list[str]
    faults: list[str]


def read_opinion(examiner: Examiner, model: str, proposal: Proposal) -> Opinion:
    """Prose, or JSON that the caller asked for, is an answer with no claims. Any other stray JSON is no answer."""
    text = text_of(proposal.response)
    given = json_in(text)
    if not isinstance(given, dict) or "answer" not in given:
        given = {"answer": text if examiner.expects_json or not isinstance(given, dict) else None}
    answer = "" if given["answer"] is None else as_text(given["answer"]).strip()
    sources = examiner.sources(model)
    claims = [_claim(claim, sources) for claim in _items(given, "claims")]
    assumptions = [as_text(assumption) for assumption in _items(given, "assumptions")]
    # Claims and assumptions reach the caller too, so the filters see them beside the answer.
    message = {"content": answer, "beside": [claims, assumptions]}
    faults = examiner.faults(message, Evidence(sources, text, proposal.citations))
    if not answer:
        faults.append("it gives no answer")
    if any(choice.get("finish_reason") == "length" for choice in proposal.response.get("choices", ())):
        faults.append("it was cut off at its output cap")
    return Opinion(model, examiner.tidied(answer), claims, assumptions, faults)


def _items(given: Json, name: str) -> list[object]:
    items = given.get(name) or []
    return items[:_MOST_ITEMS] if isinstance(items, list) else [items]


def _claim(given: object, sources: Sources) -> Json:
    claim = given if isinstance(given, dict) and "value" in given else {"value": given}
    value = as_text(claim["value"])
    cites = [f"{document} §{number}" for document, number in Evidence(sources, as_text(claim)).cited]
    quote = {"quote": claim["quote"]} if claim.get("quote") else {}
    return {"topic": as_text(claim.get("topic") or value), "value": value, "cites": cites, **quote}


def aggregate(opinions: Sequence[Opinion], failed: list[Json], answer_pattern: str | None) -> Json:
    """The report on sound opinions, of which there is at least one."""
    topics = _topics(opinions)
    conflicts = [name for name, topic in topics.items() if topic["status"] == "conflict"]
    by_answer: dict[str, list[Opinion]] = {}
    for opinion in opinions:
        by_answer.setdefault(_key(answer_in(opinion.answer, answer_pattern) or opinion.answer), []).append(opinion)
    # One answer that rests on conflicting claims is not an agreement.
    groups = [[opinion] for opinion in opinions] if conflicts and len(by_answer) == 1 else list(by_answer.values())
    status = "unresolved" if len(groups) > 1 else "agreed" if len(opinions) > 1 else "unconfirmed"
    alternatives = [
        {
            "answer": group[0].answer,
            "models": [opinion.model for opinion in group],
            "claims": list({as_text(claim): claim for opinion in group for claim in opinion.claims}.values()),
            "assumptions": list({normal(text): text for opinion in group for text in opinion.assumptions}.values()),
        }
        for group in groups
    ]
    return {"status": status, "alternatives": alternatives, "topics": list(topics.values()), "failed": failed}


def _key(text: str) -> str:
    value = json_in(text)
    return normal(as_text(value) if isinstance(value, dict | list) else text)


def _topics(opinions: Sequence[Opinion]) -> dict[str, Json]:
    held: dict[str, dict[str, list[Json]]] = {}
    for opinion in opinions:
        for claim in opinion.claims:
            held.setdefault(normal(claim["topic"].replace("_", " ")), {}).setdefault(opinion.model, []).append(claim)
    return {name: _topic(by_model) for name, by_model in held.items()}


def _topic(by_model: dict[str, list[Json]]) -> Json:
    positions = {frozenset(_key(claim["value"]) for claim in claims) for claims in by_model.values()}
    return {
        "topic": next(iter(by_model.values()))[0]["topic"],
        "status": "conflict" if len(positions) > 1 else "agreement" if len(by_model) > 1 else "single",
        "claims": [
            {"model": model, "value": claim["value"], "cites": claim["cites"]}
            for model, claims in by_model.items()
            for claim in claims
        ],
    }


def arbitrated(report: Json, arbiter: str | None, reply: Artifact | None) -> Json:
    """The arbiter can only point at an alternative. Any other reply leaves the matter unresolved."""
    given = json_in(text_of(reply.proposal.response)) if reply and reply.proposal else None
    if not isinstance(given, dict):
        return report | {"arbiter": {"model": arbiter, "choice": None, "reason": "It gave no usable reply."}}
    choice = {str(n): n for n in range(1, len(report["alternatives"]) + 1)}.get(str(given.get("choice")))
    verdict = {"model": arbiter, "choice": choice, "reason": as_text(given.get("reason") or "")}
    return report | {"status": "recommended" if choice else "unresolved", "arbiter": verdict}


def served(report: Json) -> tuple[str, str | None]:
    """The text to serve, and whose it is."""
    alternatives = report["alternatives"]
    if report["status"] == "unresolved":
        listed = (f"Alternative {n} ({', '.join(a['models'])}):\n{a['answer']}" for n, a in enumerate(alternatives, 1))
        return "\n\n".join(["UNRESOLVED: the consultants differ, and nothing settles it.", *listed]), None
    chosen = alternatives[report["arbiter"]["choice"] - 1 if report["status"] == "recommended" else 0]
    return chosen["answer"], chosen["models"][0]
