import json

import pytest

from modelfleet.checks import admit
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import text_of
from modelfleet.domain.plans import Artifact, Edge
from tests.support.checks import Case, answer, document

TO_ARBITER = (Edge(("uncertain",), "arbiter", 1),)


def panel(**route):
    consult = {"models": ["first", "second", "third"], "arbiter": "judge"}
    return Case({"consult": consult, **route}, {"documents": [document()]})


def opinion(model, verdict, days="45 days", cites="msa §2.1", assumptions=()):
    claims = [{"topic": "Payment term", "value": days, "cites": [cites]}]
    return answer({"answer": verdict, "claims": claims, "assumptions": list(assumptions)}, model)


def report(artifact):
    return artifact.proposal.response["fleet"]["consultation"]


def test_agreement_is_served_without_the_arbiter_and_a_failure_is_reported():
    down = Artifact(model="third", reasons=("The provider answered 500.",))
    opinions = opinion("first", "Sign", assumptions=["No side letter"]), opinion("second", "sign.", "45 Days")
    trigger, artifact = panel().conclude("aggregate", *opinions, down, edges=TO_ARBITER)
    assert (trigger, artifact.model, text_of(artifact.proposal.response)) == ("ok", "first", "Sign")
    assert report(artifact)["status"] == "agreed"
    assert [topic["status"] for topic in report(artifact)["topics"]] == ["agreement"]
    assert report(artifact)["alternatives"][0]["assumptions"] == ["No side letter"]
    assert report(artifact)["failed"] == [{"model": "third", "reasons": ["The provider answered 500."]}]


def test_one_answer_on_conflicting_claims_is_no_agreement():
    opinions = opinion("first", "Sign"), opinion("second", "Sign", "90 days")
    trigger, artifact = panel().conclude("aggregate", *opinions, edges=TO_ARBITER)
    assert (trigger, report(artifact)["topics"][0]["status"]) == ("uncertain", "conflict")


@pytest.mark.parametrize(
    ("one", "other", "status"),
    [
        ("**Yes**.", "*yes*", "agreed"),
        ("2*3", "23", "unresolved"),
        ("-5", "5", "unresolved"),
        ("1.5", "15", "unresolved"),
    ],
)
def test_only_the_way_of_writing_is_overlooked(one, other, status):
    assert report(panel().conclude("aggregate", answer(one, "first"), answer(other, "second"))[1])["status"] == status


def test_stray_json_is_an_answer_only_where_the_caller_asked_for_json():
    stray = answer({"title": "Invoice"}, "first")
    assert "first: it gives no answer" in panel().conclude("aggregate", stray)[1].reasons
    assert panel(validate={"schema": {"required": ["title"]}}).conclude("aggregate", stray)[0] == "ok"


def test_validators_set_opinions_aside_before_any_arbiter():
    opinions = opinion("first", "Sign", cites="msa §9"), opinion("second", "Refuse"), opinion("third", "Perhaps")
    case = panel(validate={"labels": ["sign", "refuse"]})
    trigger, artifact = case.conclude("aggregate", *opinions, edges=TO_ARBITER)
    assert (trigger, artifact.model, report(artifact)["status"]) == ("ok", "second", "unconfirmed")
    assert [failed["model"] for failed in report(artifact)["failed"]] == ["first", "third"]
    trigger, artifact = case.conclude("aggregate", opinions[0])
    assert (trigger, artifact.proposal) == ("invalid", None)
    assert "first: it cites msa §9, which does not exist" in artifact.reasons


def test_the_arbiter_sees_cited_sections_alone_and_no_names():
    _, weighed = panel().conclude("aggregate", opinion("first", "Sign"), opinion("second", "Refuse"))
    sent = json.dumps(panel().request("arbitrate", "judge", [weighed]))
    assert "Invoices are due" in sent and "Refuse" in sent
    assert "Liability is capped" not in sent and "second" not in sent


def test_the_arbiter_picks_an_answer_and_cannot_write_one():
    _, weighed = panel().conclude("aggregate", opinion("first", "Sign"), opinion("second", "Refuse"))
    verdict = answer({"choice": 2, "reason": "The cap is low", "answer": "Sign half of it"}, "judge")
    _, artifact = panel().conclude("arbitrate", weighed, reply=verdict)
    assert (artifact.model, text_of(artifact.proposal.response)) == ("second", "Refuse")
    assert report(artifact)["status"] == "recommended"


@pytest.mark.parametrize("verdict", [{"choice": None}, {"choice": 3}, {"choice": 0}, {"choice": True}, "A bit of both"])
def test_what_is_not_settled_comes_back_as_alternatives(verdict):
    _, weighed = panel().conclude("aggregate", opinion("first", "Sign"), answer("Refuse", "second"))
    trigger, artifact = panel().conclude("arbitrate", weighed, reply=answer(verdict, "judge"))
    assert (trigger, artifact.model, report(artifact)["status"]) == ("ok", None, "unresolved")
    assert [alternative["answer"] for alternative in report(artifact)["alternatives"]] == ["Sign", "Refuse"]
    assert text_of(artifact.proposal.response).startswith("UNRESOLVED")


def test_filters_cover_all_that_reaches_the_caller():
    case = panel(validate={"forbid": {"words": "bribe"}})
    opinions = opinion("first", "Sign", assumptions=["A bribe"]), opinion("second", "Refuse"), opinion("third", "Wait")
    _, weighed = case.conclude("aggregate", *opinions)
    _, artifact = case.conclude("arbitrate", weighed, reply=answer({"choice": 1, "reason": "No bribe"}, "judge"))
    assert report(artifact)["failed"][0]["model"] == "first"
    assert "bribe" not in json.dumps(artifact.proposal.response)


def test_a_consultation_takes_no_tools():
    case = Case({"consult": {"models": ["a", "b"]}}, tools=[{}])
    with pytest.raises(FleetError, match="takes no `tools`"):
        admit("chat", case.route, case.options, case.content)
