import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelfleet.context.sections import named, split, with_subsections
from tests.support.checks import CONTRACT, Case, document


def numbers(sections):
    return " ".join(section.number for section in sections)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CONTRACT, "0 1 1.1 1.2 2 2.1 3 3.1"),
        ("\ufeff" + CONTRACT.replace("\n", "\r\n"), "0 1 1.1 1.2 2 2.1 3 3.1"),
        ("One.\n\n\nTwo,\nstill two.\n \nThree.", "1 2 3"),
        ("# Plan\nx\n## Risks\ny\n```\n# a comment\n```", "1 2"),
        ("# Terms\n## 4. Fees\n**4.1** Due.\n## Annex\nz", "h1 4 4.1 h2"),
        ("§ 1. Strony\n1. Pierwsza.\n2. Druga.\n§2\nTekst", "1 1.1 1.2 2"),
        ("ARTICLE IV\nSection 4.01 Fees\nas set out in\nclause 7.\n1.5 million is due.", "IV 4.01"),
        ("1. Scope\n2. Fees\nSchedule\n1. Rates", "1 2 1-2"),
        ("1 Scope\nText.\n\n2 Fees\n2.1 Due within\n3 Business Days", "1 2 2.1"),
        (" \n", ""),
        ("1.Term\nx\n2.Payment\n\n3. prices", "1 2 3"),
        ("I. Term\n1. Two years.\nII. Fees\nV. Smith signs.", "I I.1 II"),
        ("1. Duties\nH. Sign.\nI. Pay.\n2. End", "1 2"),
        ("Licence\n\n0. Words\n1. Use, as under section\n2.  It holds.\n2. End", "h1 0 1 2"),
    ],
)
def test_sections_keep_the_documents_own_numbers(text, expected):
    assert numbers(split(text)) == expected


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (CONTRACT, "1", "1 1.1 1.2"),
        (CONTRACT, "payment", "2 2.1"),
        ("# A\n## B\n1. Step\n### C\n## D", "B", "h2 1 h3"),
        ("## 2. Design\n### Notes\n## 3. Staff", "2", "2 h1"),
        ("# Data\xa0 model\n\u200b# Prices", "Data model", "1"),
        ("Plan\n====\n\nDesign\n------\nx\n\nPrices\n------\ny", "design", "2"),
        ("# Design\n#include <x>\n#Prices", "design", "1"),
        ("# Design\n```\nnever closed\n# Prices", "design", "1"),
        ("# Design\n~~~\n```\n# Design\n~~~\n# Prices", "design", "1"),
    ],
)
def test_a_part_takes_its_subsections_and_no_more(text, name, expected):
    sections = split(text)
    (index,) = named(sections, name)
    assert numbers(with_subsections(sections, index)) == expected


LINES = st.sampled_from(
    [
        "",
        "a",
        "1. A",
        "999.999.999.999.999 B",
        "# C",
        "§ 2",
        "```",
        "Article XXXVIII",
        "---",
        "0. Z",
        "I. R",
        "</document>",
    ]
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(LINES | st.text(max_size=8), max_size=30).map("\n".join))
def test_splitting_loses_nothing_and_stays_within_what_was_priced(text):
    sections = split(text)
    assert "".join("".join(section.text for section in sections).split()) == "".join(
        text.removeprefix("\ufeff").split()
    )
    assert len({section.number for section in sections}) == len(sections)
    case = Case({}, {"documents": [document(f"{text}.", name="𝄞" * 100)]})
    added = case.request()["messages"][0]["content"]
    assert len(added.encode()) <= case.options.document_bytes + case.route.added_bytes("answer", "", None, case.options)
    assert added.count("</document>") == 1
