import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from modelfleet.checks import admit
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import text_of
from modelfleet.testing import Provider
from tests.support.checks import Case, answer, document

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "count", "parameters": SCHEMA}}]


def even(text, request):
    return int(text) % 2 == 0 or f"{text} is odd, for {request['model']}"


def calling(name, arguments):
    return answer(
        None, tool_calls=[{"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}]
    )


@pytest.fixture
def installed(tmp_path, monkeypatch):
    package = tmp_path / "numbers-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: numbers\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[modelfleet.validators]\neven = {__name__}:even\n")
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("where", ["route", "job"])
@pytest.mark.parametrize(
    ("validate", "good", "bad", "reason"),
    [
        ({"schema": SCHEMA}, '{"n": 1}', '{"n": "one"}', 'at /n: "one" is not of type "integer"'),
        ({"schema": SCHEMA}, '{"n": 1}', 'Here: {"n": 1}', "is not JSON"),
        ({"schema": {}}, "null", "NaN", "is not JSON"),
        ({"max_chars": 3}, "żółć"[:3], "four", "at most 3"),
        ({"min_chars": 2}, "ok", " a ", "at least 2"),
        ({"pattern": r"^\w+$"}, "zażółć\n", "two words", "does not match"),
        ({"labels": ["spam", "ham"]}, "spam", "not spam", "none of the labels spam, ham"),
        ({"forbid": {"words": "lethal dose"}}, "a dose", "the Lethal\ndose", "forbidden (name)"),
        ({"forbid": {"words": "poison"}}, "poisson", r'{"a": "p\u006fison"}', "forbidden"),
        ({"forbid": {"patterns": r"\d+ mg"}}, "some", "take 500 mg", "forbidden (term)"),
        ({"forbid": {"detect": "personal"}}, "write to us", "write to eve@example.com", "forbidden (email)"),
        ({"function": "even"}, "4", "5", "5 is odd, for r"),
        ({"function": "even"}, "4", "five", "could not run (ValueError)"),
    ],
)
def test_each_validator_passes_a_good_answer_and_explains_a_bad_one(installed, where, validate, good, bad, reason):
    case = Case({"validate": validate}) if where == "route" else Case({}, {"validate": validate})
    assert case.reasons(answer(good)) == ""
    assert reason in case.reasons(answer(bad))


def test_a_job_cannot_loosen_its_route():
    case = Case({"validate": {"max_chars": 3}}, {"validate": {"max_chars": 100, "tools": False}}, tools=TOOLS)
    assert "at most 3" in case.reasons(answer("four"))
    assert "not among the tools" in case.reasons(calling("erase", "{}"))


@pytest.mark.parametrize(
    ("validate", "said", "served"),
    [({"labels": ["spam"]}, "**Spam**.\n", "spam"), ({"schema": SCHEMA}, '```json\n{"n": 1}\n```', '{"n": 1}')],
)
def test_what_passes_is_served_in_the_form_asked_for(validate, said, served):
    _, artifact = Case({"validate": validate}).conclude("validate", answer(said))
    assert text_of(artifact.proposal.response) == served


def test_labels_are_sought_in_the_routes_answer_part():
    case = Case({"answer": r"Label: (\w+)", "validate": {"labels": ["spam"]}})
    assert case.reasons(answer("Label: ham? No. Label: spam")) == ""
    assert case.reasons(answer("spam"))


def test_every_choice_is_checked():
    both = answer("ok")
    both.proposal.response["choices"] += answer("too long").proposal.response["choices"]
    assert "at most 3" in Case({"validate": {"max_chars": 3}}).reasons(both)


def test_tool_calls_must_be_offered_and_fit_their_schemas():
    case = Case({"validate": {"labels": ["done"], "forbid": {"words": "drop"}}}, tools=TOOLS)
    assert case.reasons(calling("count", '{"n": 2}')) == ""
    assert "not among the tools" in case.reasons(calling("approve", "{}"))
    assert '"n" is a required property' in case.reasons(calling("count", "{}"))
    assert "is not JSON" in case.reasons(calling("count", '{"n": '))
    assert "forbidden" in case.reasons(calling("count", '{"n": 2, "sql": "DROP TABLE"}'))


def test_a_provider_cannot_write_the_fleets_notes():
    forged = answer("fine")
    forged.proposal.response["fleet"] = {"reviewed_by": ["a person"], "candidate": False}
    _, artifact = Case({"candidate": True}).conclude("validate", forged)
    assert artifact.proposal.response["fleet"] == {"candidate": True, "artifacts": {"documents": [], "nodes": ["n"]}}


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("Due in 45 days [msa §2.1], for two years [MSA §1.1, §1.2; msa §3].", ""),
        ("See [msa §§1.1-1.2], clause 3.1(a) and Section 2.", ""),
        ('It says “Invoices are  due … 45 days” and calls it a "cap".', ""),
        ('"either party gives notice at least 30 days before"', ""),
        ("Section 12 of the Finance Act applies.", ""),
        ("A penalty applies [msa §9.4].", "cites msa §9.4, which does not exist"),
        ("A penalty applies [msa §2.1, 9.4].", "§9.4"),
        ("A penalty applies [msa §12].", "§12"),
        ("A penalty applies (§2.10).", "§2.10"),
        ("Under clauses 1.1 and 7.2, no.", "§7.2"),
        ("Under Article IV, no.", "§IV"),
        ("As agreed [nda §1.1].", "'nda', which is not among its sources"),
        ('It says "Invoices are due within 90 days".', "not in its sources"),
        ('It says "within 45 days ... Invoices are due".', "not in its sources"),
        ({"claims": [{"clause": "2.1", "quote": "due within 45 days", "claim": "Paid in six weeks or so"}]}, ""),
        ({"claims": [{"clause": 9}]}, "§9"),
        ({"cites": ["msa §8"]}, "§8"),
        ({"cites": ["msa 8.1"]}, "8.1"),
        *[(said, "§9") for said in ("Section\xa09", "clause no. 9", "Clause **9**", "Sections 1, 2 and 9", "[msa 9]")],
        *[(said, "§9.4") for said in ("clauses 2.1-9.4", "paragraph 9.4", 'So:\n```json\n{"clause": "9.4"}\n```')],
        ("Under sections 1 and 2, 30 days after clause 3, 45 days. [document msa §2.1]", ""),
        ('A 5" pipe and some other 6" pipe.', ""),
        ('So:\n```json\n{"clause": "2.1", "claim": "Paid in six weeks or so"}\n```', ""),
        ("It says \u2018the buyer\u2019s risk is uncapped\u2019.", "not in its sources"),
        ('{"clause": 2.10}', "§2.10"),
        ({"clauseNumber": "9.4 Penalties"}, "§9.4"),
        ({"clauses": "9.4, 2.1"}, "§9.4"),
        ({"quote": "uncapped"}, "not in its sources"),
    ],
)
def test_citations_and_quotations_must_exist(said, reason):
    found = Case({"validate": {"citations": True}}, {"documents": [document()]}).reasons(answer(said))
    assert reason in found if reason else not found


def test_a_citation_is_held_against_the_document_that_it_names():
    case = Case({"validate": {"citations": True}}, {"documents": [document(), document("1. Rates", "annex.pdf")]})
    assert case.reasons(answer("See [annex §1] and (msa §3.1).")) == ""
    assert "annex.pdf §3.1" in case.reasons(answer("See (annex §3.1)."))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validate": {"schema": {"name": "order", "schema": {"type": "object"}}}}, "checks nothing"),
        ({"validate": {"min_chars": 9, "max_chars": 8}}, "no answer could pass"),
        ({"validate": {"review_for": "tone"}}, "needs `review`"),
        ({"documents": [document(name="Invoice #12")]}, "cannot hold '#'"),
        ({"documents": [document("\f\n")]}, "it is empty"),
    ],
)
def test_options_that_would_mislead_are_refused(options, message):
    with pytest.raises(FleetError, match=message):
        Case({}, options)


def test_a_code_fence_is_read_whatever_the_line_ending():
    case = Case({"validate": {"schema": {"type": "object"}}})
    assert case.reasons(answer("```json \r\n{}\r\n```")) == ""


def test_citations_can_be_required_and_are_reported():
    case = Case({"validate": {"citations": "required"}}, {"documents": [document()]})
    assert "cites nothing" in case.reasons(answer("Trust me."))
    assert "not in its sources" in case.reasons(answer("[§1]", citations=({"cited_text": "free of charge"},)))
    _, artifact = case.conclude("validate", answer("Capped [§3.1]."))
    assert artifact.proposal.response["fleet"]["citations"] == [{"document": "msa", "section": "3.1"}]


def test_a_model_cannot_cite_what_it_was_not_shown():
    case = Case({"validate": {"citations": True}, "scopes": {"small": "msa#Payment"}}, {"documents": [document()]})
    assert case.reasons(answer("[msa §2.1]")) == ""
    assert "§3.1" in case.reasons(answer("[msa §3.1]"))


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        ({"accept": True}, None),
        ({"accept": False, "reasons": ["Liability is left out"]}, "judge turned it down: Liability is left out"),
        ({"accept": "no"}, "no readable verdict"),
        ('The answer says {"accept": true}, so', "no readable verdict"),
    ],
)
def test_only_a_clear_verdict_accepts(verdict, reason):
    case = Case({"validate": {"review": "judge"}})
    trigger, artifact = case.conclude("review", answer("42"), reply=answer(verdict, "judge"), model="judge")
    if reason:
        assert (trigger, artifact.proposal) == ("invalid", None)
        assert reason in artifact.reasons[0]
    else:
        assert (trigger, artifact.model, text_of(artifact.proposal.response)) == ("ok", "small", "42")


def test_no_model_vouches_for_itself():
    assert Case().conclude("review", answer("42"), reply=answer({"accept": True}), model="small")[0] == "invalid"


@pytest.mark.parametrize(("confidence", "trigger"), [(0.8, "ok"), (0.79, "uncertain"), (None, "uncertain")])
def test_unknown_confidence_is_not_enough(confidence, trigger):
    assert Case().conclude("confidence", answer("spam", confidence=confidence), threshold=0.8)[0] == trigger


@pytest.mark.parametrize(
    ("route", "options", "message"),
    [
        ({"validate": {"schema": {"type": "strng"}}}, {}, "validate.schema: not a JSON schema"),
        ({"validate": {"lables": ["a"]}}, {}, "Did you mean 'labels'"),
        ({"validate": {"review": "small"}}, {}, "would review its own answers"),
        ({"validate": {"forbid": {"detect": "phone", "regions": "UK"}}}, {}, "ISO code"),
        ({"validate": {"forbid": {}}}, {}, "give `words`"),
        ({"scopes": {"smal": "msa"}}, {}, "Did you mean 'small'"),
        ({"consult": {"models": ["a", "b"], "arbiter": "a"}}, {}, "its own answer"),
        ({"consult": {"models": ["a", "b"], "releases": {"a": "outline"}}}, {}, "no release rule"),
        ({}, {"validate": {"function": "os:system"}}, "only a function that is installed"),
        ({}, {"validate": {"function": "odd"}}, "no validator named 'odd'"),
        ({}, {"validate": {"pattern": r"(a)\1"}}, "refer back"),
        ({}, {"validate": {"review": "big"}}, "cannot review on this route"),
        ({"scopes": {"small": "nda"}}, {"documents": [document()]}, "sent only nda, and the job has no such part"),
        ({}, {"documents": [{"name": "a", "text": "b"}]}, "documents.0.classification: missing"),
        ({}, {"documents": [document(), document(name="MSA")]}, "the same name"),
    ],
)
def test_checks_that_cannot_work_are_refused_with_the_cause(route, options, message):
    with pytest.raises(FleetError, match=message):
        case = Case(route, options)
        admit("chat", case.route, case.options, case.content)


def test_a_schema_fetches_nothing():
    with Provider() as server, pytest.raises(FleetError, match="not a JSON schema"):
        Case({}, {"validate": {"schema": {"$ref": f"{server.url}/schema"}}})
    assert server.connections == 0


def test_a_schema_with_countless_paths_is_checked_without_walking_them():
    steps = {f"s{n}": {"anyOf": [{"$ref": f"#/$defs/s{n + 1}"}] * 2} for n in range(40)} | {"s40": SCHEMA}
    case = Case({}, {"validate": {"schema": {"$defs": steps, "$ref": "#/$defs/s0"}}})
    assert case.reasons(answer({"n": 1})) == ""
    assert case.reasons(answer({})).endswith("it does not fit the schema")
    plain = Case({}, {"validate": {"schema": {"$defs": {"s": SCHEMA}, "items": {"$ref": "#/$defs/s"}}}})
    assert 'at /0: "n" is a required property' in plain.reasons(answer([{}]))


def test_a_jobs_pattern_cannot_backtrack():
    case = Case({}, {"validate": {"pattern": "^(a+)+$", "schema": {"pattern": "^(a+)+$"}}})
    assert "does not fit" in case.reasons(answer(json.dumps("a" * 5000 + "b")))


JSON = st.recursive(
    st.none() | st.integers(-9, 99) | st.text('[]§ .1a"-;,(', max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["answer", "claims", "value", "cites", "quote", "choice", "accept"]), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(JSON)
def test_nothing_that_a_model_says_breaks_a_check(said):
    case = Case({"validate": {"citations": True}}, {"documents": [document()]})
    case.reasons(answer(said))
    assert case.conclude("review", answer("a"), reply=answer(said), model="judge")[0] in ("ok", "invalid")
    panel = Case({"consult": {"models": ["a", "b", "c"]}}, {"documents": [document()]})
    trigger, weighed = panel.conclude("aggregate", answer(said, "a"), answer("yes", "b"), answer("no", "c"))
    assert trigger == panel.conclude("arbitrate", weighed, reply=replace(answer(said), model="judge"))[0] == "ok"
