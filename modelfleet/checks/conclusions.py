"""The outcome of each node that judges answers."""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from modelfleet.checks import consultation
from modelfleet.checks.answers import Examiner
from modelfleet.checks.citations import Evidence
from modelfleet.checks.reading import as_text, clipped, json_in
from modelfleet.config.options import JobOptions
from modelfleet.config.routes import RouteSettings
from modelfleet.domain.jobs import Content, Json, text_of
from modelfleet.domain.plans import Artifact, Node, Proposal, Trigger

Conclusion = tuple[Trigger, Artifact]
_MOST_REASONS = 10
_TOKENS = ("prompt_tokens", "completion_tokens", "total_tokens")


def conclude(
    node: Node,
    route: RouteSettings,
    options: JobOptions,
    content: Content,
    inputs: Sequence[Artifact],
    reply: Artifact | None,
    *,
    ran: Sequence[str] = (),
) -> Conclusion:
    """`reply` is the reviewer's or the arbiter's. `ran` names the nodes so far, to whose artifacts a result refers."""
    examiner = Examiner(route, options, content)
    answer = inputs[0]
    try:
        if node.step == "aggregate":
            trigger, artifact = _aggregate(node, examiner, inputs)
        elif answer.proposal is None:
            return "invalid", answer
        elif node.step == "confidence":
            return _confidence(node, content, answer, answer.proposal)
        elif node.step == "review":
            trigger, artifact = _review(node, answer, answer.proposal, reply)
        elif node.step == "arbitrate":
            trigger, artifact = "ok", _arbitrate(examiner, answer.proposal, reply)
        else:
            trigger, artifact = _validate(examiner, answer, answer.proposal)
    except RecursionError:
        return _refused(answer.model, ["it is nested too deeply to be checked"])
    if artifact.proposal is None or not (options.documents or route.candidate or route.consult):
        return trigger, artifact
    notes = {"artifacts": _references(options, [*ran, node.id])} | ({"candidate": True} if route.candidate else {})
    return trigger, _noted(artifact, artifact.proposal, notes)


def _validate(examiner: Examiner, answer: Artifact, proposal: Proposal) -> Conclusion:
    choices = proposal.response.get("choices") or []
    sources = examiner.sources(answer.model) if examiner.checks_citations else None
    faults = [] if choices else ["it is empty"]
    cited: list[Json] = []
    for choice in choices:
        text = choice["message"].get("content") or ""
        evidence = Evidence(sources, text, proposal.citations) if sources else None
        faults += examiner.faults(choice["message"], evidence)
        cited += evidence.references if evidence else ()
    if faults:
        return _refused(answer.model, faults)
    tidy = [_with_text(c, examiner.tidied(text)) if (text := c["message"].get("content")) else c for c in choices]
    # Whatever a provider put under `fleet` is dropped: only the fleet speaks there.
    response = {name: value for name, value in proposal.response.items() if name != "fleet"} | {"choices": tidy}
    if sources:
        response["fleet"] = {"citations": cited}
    return "ok", replace(answer, proposal=replace(proposal, response=response))


def _confidence(node: Node, content: Content, answer: Artifact, proposal: Proposal) -> Conclusion:
    if proposal.confidence is None:
        return "uncertain", Artifact(model=answer.model, reasons=("its server gave no log-probabilities",))
    if proposal.confidence < (node.threshold or 0):
        return "uncertain", Artifact(model=answer.model, reasons=(f"its confidence is {proposal.confidence:.3f}",))
    if content.body.get("logprobs"):
        return "ok", answer
    choices = [choice | {"logprobs": None} for choice in proposal.response["choices"]]
    return "ok", replace(answer, proposal=replace(proposal, response=proposal.response | {"choices": choices}))


def _review(node: Node, answer: Artifact, proposal: Proposal, reply: Artifact | None) -> Conclusion:
    if answer.model == node.model:
        return _refused(answer.model, ["a model cannot review its own answer"])
    verdict = json_in(text_of(reply.proposal.response)) if reply and reply.proposal else None
    if not isinstance(verdict, dict) or not isinstance(verdict.get("accept"), bool):
        return _refused(answer.model, [f"{node.model} gave no readable verdict on it"])
    if not verdict["accept"]:
        given = verdict.get("reasons") or "no reason given"
        reasons = [clipped(as_text(reason)) for reason in (given if isinstance(given, list) else [given])]
        return _refused(answer.model, [f"{node.model} turned it down: {reason}" for reason in reasons])
    earlier = proposal.response.get("fleet", {}).get("reviewed_by", [])
    return "ok", _noted(answer, proposal, {"reviewed_by": [*earlier, node.model]})


def _aggregate(node: Node, examiner: Examiner, inputs: Sequence[Artifact]) -> Conclusion:
    consult = examiner.route.consult
    proposals = {given.model or "": given.proposal for given in inputs if given.proposal}
    opinions = [consultation.read_opinion(examiner, model, proposal) for model, proposal in proposals.items()]
    reasons: dict[str, tuple[str, ...]]
    reasons = dict.fromkeys(consult.models if consult else (), ("it was not eligible for this job",))
    reasons |= {given.model or "": given.reasons[:1] or ("it did not answer",) for given in inputs}
    reasons |= {opinion.model: tuple(opinion.faults[:_MOST_REASONS]) for opinion in opinions}
    failed = [{"model": model, "reasons": list(why)} for model, why in reasons.items() if why]
    sound = [opinion for opinion in opinions if not opinion.faults]
    if not sound:
        listed = tuple(f"{model}: {reason}" for model, why in reasons.items() for reason in why)
        return "invalid" if opinions else "unavailable", Artifact(reasons=listed)
    report = consultation.aggregate(sound, failed, examiner.route.answer)
    arbitrable = report["status"] == "unresolved" and any("uncertain" in edge.triggers for edge in node.edges)
    like = proposals[sound[0].model].response | {"usage": _total_usage(proposals.values())}
    return "uncertain" if arbitrable else "ok", _consulted(report, like)


def _total_usage(proposals: Iterable[Proposal]) -> Json | None:
    usages = [proposal.response.get("usage") or {} for proposal in proposals]
    if not all(isinstance(usage.get(name), int) for usage in usages for name in _TOKENS):
        return None
    return {name: sum(usage[name] for usage in usages) for name in _TOKENS}


def _arbitrate(examiner: Examiner, aggregate: Proposal, reply: Artifact | None) -> Artifact:
    arbiter = examiner.route.consult.arbiter if examiner.route.consult else None
    report = consultation.arbitrated(aggregate.response["fleet"]["consultation"], arbiter, reply)
    if examiner.forbids(report["arbiter"]["reason"]):
        report["arbiter"]["reason"] = "Withheld: it holds something that is forbidden."
    return _consulted(report, aggregate.response)


def _consulted(report: Json, like: Json) -> Artifact:
    text, model = consultation.served(report)
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    kept = {name: like[name] for name in ("id", "object", "created", "usage") if name in like}
    response = kept | {"model": model or "unresolved", "choices": [choice], "fleet": {"consultation": report}}
    return Artifact(Proposal(response), model)


def _refused(model: str | None, faults: Sequence[str]) -> Conclusion:
    reasons = (f"The answer of {model} was refused: {fault}" for fault in faults[:_MOST_REASONS])
    return "invalid", Artifact(model=model, reasons=tuple(reasons))


def _with_text(choice: Json, text: str) -> Json:
    return choice | {"message": choice["message"] | {"content": text}}


def _noted(artifact: Artifact, proposal: Proposal, notes: Json) -> Artifact:
    response = proposal.response | {"fleet": proposal.response.get("fleet", {}) | notes}
    return replace(artifact, proposal=replace(proposal, response=response))


def _references(options: JobOptions, nodes: Sequence[str]) -> Json:
    documents = [
        {
            "name": one.name,
            "classification": one.classification,
            "sha256": hashlib.sha256(one.text.encode()).hexdigest(),
        }
        for one in options.documents
    ]
    return {"documents": documents, "nodes": list(dict.fromkeys(nodes))}
