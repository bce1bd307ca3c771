"""Checking that what an answer cites or quotes exists in what its model was given."""

import functools
import re
from collections.abc import Iterator

from modelfleet.checks.reading import clipped, json_in, normal
from modelfleet.context import View
from modelfleet.context.finding import strings_in
from modelfleet.context.sections import NUMBER, Section, split
from modelfleet.domain.jobs import Json

_SECTION = r"(?:\d+(?:\.\d+)*+(?:-\d+(?![.\d]*\d))?|h\d+|[IVXL]+(?:\.\d+)?\b)"
_BRACKETED = re.compile(r"\[([^\[\]\n]{0,400})\]")
_MARKED = re.compile(r"(?:^|[;,])([^§;]*?)§{1,2} ?([^\s,;]+(?:, ?\d[^\s,;]*+(?! *[^\s,;]))*)")
_IN_PROSE = re.compile(
    rf"(?:§{{1,2}} ?|\b(?i:sections?|clauses?|articles?|art\.) ){_SECTION}(?:(?:, | and | or |, and ){NUMBER}\.\d+)*"
)
_BARE = re.compile(rf"(?:([^§]{{1,100}}) )?({_SECTION})(?:\(\w+\))*\.?")
_QUOTED = re.compile(r'"([^"]+)"|[\u201c\u201e\xab]([^\u201c\u201d\u201e\xab\xbb]+)[\u201c\u201d\xbb]')
_OMISSION = re.compile(r"\[[^\[\]]{0,40}\]|\.\.\.|\u2026")
_SECTION_KEYS = {"section", "sections", "clause", "clauses", "cites", "citation", "citations"}
_QUOTE_KEYS = {"quote", "quotes", "quotation", "cited_text"}
_LEAST_QUOTED_WORDS = 3  # fewer are a term in inverted commas, not a quotation
_MOST_CHECKED = 1000


class Sources:
    """The documents that a model saw. A job without any has its messages as its source."""

    def __init__(self, view: View, messages: object = ()) -> None:
        self._prompt = "\n\n".join(strings_in(_contents(messages)))
        self._documents = view.documents or {"prompt": split(self._prompt)}
        self._names = {name.casefold(): name for name in self._documents}

    @functools.cached_property
    def _numbers(self) -> dict[str, set[str]]:
        return {name: {n for part in parts for n in _with_parents(part)} for name, parts in self._documents.items()}

    @functools.cached_property
    def _text(self) -> str:
        return normal(" ".join([*(part.text for parts in self._documents.values() for part in parts), self._prompt]))

    def document(self, name: str) -> str | None:
        return self._names.get(name.strip(" ,:").casefold())

    def holding(self, number: str, document: str | None) -> str | None:
        """The document that has such a section."""
        return next((name for name, has in self._numbers.items() if number in has and document in (None, name)), None)

    def contain(self, quotation: str) -> bool:
        position = 0
        for piece in filter(None, map(normal, _OMISSION.split(quotation))):
            position = self._text.find(piece, position)
            if position < 0:
                return False
        return True

    def mention(self, phrase: str) -> bool:
        return re.search(rf"{re.escape(normal(phrase))}(?!\.?\d)", self._text) is not None


def _contents(messages: object) -> list[object]:
    given = messages if isinstance(messages, list) else []
    return [message.get("content") for message in given if isinstance(message, dict)]


def _with_parents(section: Section) -> Iterator[str]:
    levels = section.number.split(".")
    return (".".join(levels[:depth]) for depth in range(1, len(levels) + 1))


class Evidence:
    """What one answer cites and quotes, held against its sources."""

    def __init__(self, sources: Sources, text: str, provided: tuple[Json, ...] = ()) -> None:
        self._sources = sources
        self._checked = 0
        self.cited: dict[tuple[str, str], None] = {}  # (document, section), in order
        self.quoted = False
        self.faults: list[str] = []
        value = json_in(text)
        self._read(value if isinstance(value, dict | list) else text)
        for citation in provided:
            self._read(citation.get("cited_text"), "quote")

    def _read(self, value: object, key: str = "", document: str | None = None) -> None:
        if isinstance(value, dict):
            document = self._sources.document(str(value.get("document"))) or document
            for name, item in value.items():
                self._read(item, name.casefold(), document)
        elif isinstance(value, list):
            for item in value:
                self._read(item, key, document)
        elif key in _QUOTE_KEYS and isinstance(value, str) and value.strip():
            self._quote(value)
        elif key in _SECTION_KEYS and (bare := _BARE.fullmatch(str(value))):
            self._section(bare[2], self._sources.document(bare[1] or "") or document)
        elif isinstance(value, str):
            self._prose(f"[{value.strip('[]')}]" if key in _SECTION_KEYS and "§" in value else value)

    def _prose(self, text: str) -> None:
        for found in _QUOTED.finditer(text):
            quotation = found[1] or found[2]
            if len(quotation.split()) >= _LEAST_QUOTED_WORDS:
                self._quote(quotation)
        for found in _IN_PROSE.finditer(_BRACKETED.sub(self._bracketed, text)):
            for number in re.findall(_SECTION, found[0].split(" ", 1)[-1]):
                # "Section 12 of the Act" is no citation where the sources say so themselves.
                self._section(number, None, excuse=found[0])

    def _bracketed(self, found: re.Match[str]) -> str:
        if "§" not in found[1]:
            return found[0]
        document = None
        for name, numbers in _MARKED.findall(found[1]):
            if name.strip() and not (document := self._sources.document(name)):
                self.faults.append(f"it cites {clipped(name.strip())!r}, which is not among its sources")
                continue
            for number in numbers.split(","):
                self._section(number, document)
        return " "

    def _section(self, given: str, document: str | None, excuse: str | None = None) -> None:
        number = given.partition("(")[0].strip(" .")
        if holder := self._sources.holding(number, document):
            self.cited[holder, number] = None
        elif len(ends := re.split("[-\u2013]§?", number)) == 2 and all(
            self._sources.holding(e, document) for e in ends
        ):
            for end in ends:
                self._section(end, document)
        elif self._within_limit() and not (excuse and self._sources.mention(excuse)):
            self.faults.append(f"it cites {f'{document} ' if document else ''}§{clipped(number)}, which does not exist")

    def _quote(self, quotation: str) -> None:
        if not self._within_limit():
            return
        if self._sources.contain(quotation):
            self.quoted = True
        else:
            self.faults.append(f"it quotes {clipped(quotation)!r}, which is not in its sources")

    def _within_limit(self) -> bool:
        """Each search runs through all the sources, so their number is bounded."""
        self._checked += 1
        if self._checked == _MOST_CHECKED + 1:
            self.faults.append(f"it holds more than {_MOST_CHECKED} quotations, too many to check")
        return self._checked <= _MOST_CHECKED

    @property
    def references(self) -> list[Json]:
        return [{"document": document, "section": number} for document, number in self.cited]
