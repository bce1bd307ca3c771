import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelfleet.config.documents import Finder
from modelfleet.context import classify
from modelfleet.context.finding import redact
from modelfleet.domain.errors import FleetError
from modelfleet.domain.privacy import CLASSIFICATIONS, strictest
from tests.support.checks import Case, answer, document

EVERYTHING = Finder(detect=("secrets", "personal"), words=("Acme Corp", "東京"))
DESIGN = """# Staff
Eve earns most.
# Outline
acme-db feeds a queue, see eve@example.com.
## Cache
Acme caches.
# Keys
None."""


def classified(case):
    return classify(case.route, case.content, case.options)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(*[st.sampled_from(CLASSIFICATIONS)] * 3, st.booleans())
def test_the_strictest_holds_and_a_rule_never_lowers_it(own, carried, ruled, matching):
    rules = [{"words": "Acme" if matching else "Zenith", "classification": ruled}]
    case = Case({"rules": rules}, {"classification": own, "documents": [document(classification=carried)]})
    assert classified(case) == strictest(own, carried, ruled if matching else own)


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ({}, {"messages": [{"role": "user", "content": [{"type": "text", "text": "Project Fal\u200bcon"}]}]}),
        ({}, {"messages": [{"tool_calls": [{"function": {"arguments": r'{"q": "a\nFalcon"}'}}]}]}),
        ({}, {"tools": [{"function": {"parameters": {"properties": {"falcon": {}}}}}]}),
        ({}, {"input": ["a", "\uff26alcon"]}),
        ({}, {"messages": [{"content": [{"file": {"file_data": "data:text/plain;base64,RmFsY29u"}}]}]}),
        ({}, {"input": [[9906, 1917]]}),
        ({"documents": [document("falcon", classification="public")]}, {}),
    ],
)
def test_rules_look_at_every_text_of_a_job(options, body):
    route = {"rules": [{"words": "Falcon", "classification": "confidential"}]}
    assert classified(Case(route)) == "internal"
    assert classified(Case(route, options, **body)) == "confidential"


def test_a_rule_can_let_attachments_pass():
    route = {"rules": [{"words": "Falcon", "classification": "confidential", "attachments": "ignore"}]}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA/Falcon/AA"}}
    assert classified(Case(route, messages=[{"role": "user", "content": [image]}])) == "internal"


@pytest.mark.parametrize(
    ("found", "kind"),
    [
        ("o'neil.eve+x@mail.example.com", "EMAIL"),
        ("+48 512 345 678", "PHONE"),
        ("(415) 555-2671", "PHONE"),
        ("4111 1111 1111 1111", "CARD"),
        ("GB82 WEST 1234 5698 7654 32", "IBAN"),
        ("4111\u20131111.1111\n 1111", "CARD"),
        ("GB82-WEST-1234-5698-7654-32", "IBAN"),
        ("536 90 4399", "NATIONAL_ID"),
        ("SECRET_KEY=hunter2hunter2", "SECRETS"),
        ("passphrase:\thunter2hunter2", "SECRETS"),
        ("536-90-4399", "NATIONAL_ID"),
        ("44051401359", "NATIONAL_ID"),
        ("2 95 10 99 126 111 93", "NATIONAL_ID"),
        ("10.1.2.3", "IP_ADDRESS"),
        ("2001:db8::1", "IP_ADDRESS"),
        ("AKIA" + "IOSFODNN7EXAMPLE", "SECRETS"),
        ("sk-ant-" + "x1" * 20, "SECRETS"),
        ("ghp_" + "a" * 36, "SECRETS"),
        ("password = hunter2hunter2", "SECRETS"),
        ("-----BEGIN PRIVATE" + " KEY-----\nMIIEvQ\n-----END PRIVATE KEY-----", "SECRETS"),
        ("ACME\ncorp", "NAME"),
    ],
)
def test_each_find_is_redacted_whole(found, kind):
    assert redact(EVERYTHING, f"Use {found} now, and {found} later.") == f"Use [{kind} 1] now, and [{kind} 1] later."


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("On 2024-05-17, order 4111111111111112 cost 1,234.56 (clause 4.2.1) at 10:30:15.", None),
        ("APPLICATION of the token rule in std::vector", None),
        ("12 4111 1111 1111 1111 0527", "12 [CARD 1] 0527"),
        ("本社は東京です", "本社は[NAME 1]です"),
        ("myAcmeCorpApi", "my[NAME 1]Api"),
        ("db.acme_corp2.internal", "db.[NAME 1]2.internal"),
    ],
)
def test_redaction_tells_a_find_from_its_surroundings(text, redacted):
    assert redact(EVERYTHING, text) == (redacted or text)


def test_words_are_found_however_their_punctuation_is_typed():
    finder = Finder(words=["O'Brien", "Saint-Gobain", "Acme Ltd.", "Acme", "C++", "İzmir"])
    text = "O\u2019Brien, saint gobain, Acme Ltd, Acme Ltda, C++, C, İZMIR"
    assert redact(finder, text) == "[NAME 1], [NAME 2], [NAME 3], [NAME 4] Ltda, [NAME 5], C, [NAME 6]"


def test_each_of_thousands_of_words_is_found_and_no_other():
    rng = random.Random(1)
    words = list({"".join(rng.choices("abcd", k=rng.randint(1, 8))): None for _ in range(8000)})
    kept = redact(Finder(words=words[::2]), ",".join(words)).split(",")
    assert [word for word in kept if not word.startswith("[NAME")] == words[1::2]


def releasing(text=DESIGN, part="design#Outline", classification="confidential", redacting=None, **route):
    redacting = redacting or {"words": "Acme", "detect": "email"}
    release = {"part": part, "redact": redacting, "question": "Is it sound?", "classification": "public"}
    consult = {"models": ["small", "outside"], "releases": {"outside": "outline"}}
    documents = [document(), document(text, "design", classification)]
    return Case({"consult": consult, "releases": {"outline": release}, **route}, {"documents": documents}, user="eve")


def test_an_outside_model_is_sent_the_redacted_part_and_nothing_of_the_request():
    sent = releasing().request(model="outside", release="outline")
    assert set(sent) == {"model", "messages", "response_format"}
    assert sent["messages"][1:] == [{"role": "user", "content": "Is it sound?"}]
    part = "[§2] # Outline\n[NAME 1]-db feeds a queue, see [EMAIL 2].\n\n[§3] ## Cache\n[NAME 1] caches."
    assert sent["messages"][0]["content"].endswith(f'<document name="design">\n{part}\n</document>')
    assert sent["messages"][0]["content"].count("<document") == 1


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"part": "plans"}, "no such document"),
        ({"part": "design#9"}, "no such sections"),
        ({"text": DESIGN + "\n# Outline\nSalaries"}, "2 such sections"),
        ({"text": "1. Staff\n2. Eve\n2. Design", "part": "design#2"}, "2 such sections"),
        ({"classification": "restricted"}, "restricted"),
        ({"rules": [{"words": "queue", "classification": "confidential"}]}, "still matches it after redaction"),
    ],
)
def test_in_doubt_nothing_is_released(changes, reason):
    with pytest.raises(FleetError, match=reason):
        releasing(**changes).request(model="outside", release="outline")


def test_a_pattern_for_a_line_works_at_the_edges_of_a_section():
    case = releasing("1. Eve wrote it\n1.1 Bob did not", "design#1", redacting={"patterns": r"(?m)^1\.1 .*$|Eve.*"})
    assert "[§1] 1. [TERM 1]\n\n[§1.1] [TERM 2]\n" in case.request(model="outside")["messages"][0]["content"]


def test_a_node_whose_release_rule_is_gone_is_sent_nothing():
    with pytest.raises(FleetError, match="withdrawn"):
        Case({}, {"documents": [document()]}).request(model="outside", release="outline")


def test_each_node_gets_its_own_parts():
    route = {"validate": {"review": "judge"}, "scopes": {"small": ["msa#1", "msa#Liability"], "judge": "#cited"}}
    case = Case(route, {"documents": [document(), document(DESIGN, "design")]})
    phrases = ["two years", "Invoices", "capped", "Eve"]
    sent = json.dumps(case.request()), json.dumps(case.request("review", "judge", [answer("See [msa §3.1].")]))
    assert [[phrase for phrase in phrases if phrase in one] for one in sent] == [["two years", "capped"], ["capped"]]


def test_a_plain_job_is_sent_as_it_came():
    case = Case()
    assert case.request() is case.content.body
