"""Checking that what an answer cites or quotes exists in what its model was given."""

import functools
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from msgspec import UNSET

from modelfleet.checks.reading import clipped, json_in, normal
from modelfleet.context import View
from modelfleet.context.finding import strings_in
from modelfleet.context.sections import NUMBER, Section, split
from modelfleet.domain.jobs import Json

_SECTION = r"(?:\d+(?:\.\d+)*+(?:-\d+(?![.\d]*\d))?|h\d+|[IVXL]+(?:\.\d+)?\b)"
_BRACKETED = re.compile(r"\[([^\[\]\n]{0,400})\]")
_MARKED = re.compile(r"(?:^|[;,])([^§;]*?)§{1,2}\s?([^\s,;]+(?:, ?\d[^\s,;]*+(?! *[^\s,;]))*)")
_LEAD = r"\s{1,3}(?:(?i:nos?\.?)\s)?\*{0,2}"
_AND = r"(?:,? (?:and|or|to|through) | ?[-\u2013] ?)"
# After "section", a whole number that follows may be anything. After "sections", it is one more.
_IN_PROSE = re.compile(
    rf"(?:(?:§§\s?|\b(?i:sections|clauses|articles){_LEAD}){_SECTION}"
    rf"(?:, {_SECTION}(?=[,;.)]|$|{_AND}))*(?:{_AND}{_SECTION})?"
    rf"|(?:§\s?|\b(?i:section|clause|article|art\.|sec\.|paragraphs?(?=\s\d+\.\d)){_LEAD}){_SECTION})"
    rf"(?:(?:, |{_AND}){NUMBER}\.\d+)*"
)
_NUMBERS = re.compile(rf"(?<![^\W_]){_SECTION}")
_BARE = re.compile(rf"(?:([^§]{{1,100}}) )?({_SECTION})(?:\(\w+\))*\.?")
_QUOTED = re.compile(
    r'(?<!\d)"([^"]+)"|[\u201c\u201e\xab]([^\u201c\u201d\u201e\xab\xbb]+)[\u201c\u201d\xbb]'
    r"|\u2018((?:[^\u2018\u2019]|\u2019(?=\w))++)\u2019"
)
_CODE = re.compile(r"(```[^`]*```)")
_OMISSION = re.compile(r"\[[^\[\]]{0,40}\]|\.\.\.|\u2026")
_SECTION_KEY = re.compile(r"(?:section|clause|article|cite|citation)s?[_ -]?(?:(?:number|no|id|ref|reference)s?)?")
_QUOTE_KEYS = {"quote", "quotes", "quotation", "cited_text"}
_LEAST_QUOTED_WORDS = 3  # fewer are a term in inverted commas, not a quotation
_MOST_CHECKED = 1000


class Sources:
    """The documents that a model saw. A job without any has its messages as its source."""

    def __init__(self, view: View, messages: object = ()) -> None:
        self._prompt = "\n\n".join(strings_in(_contents(messages)))
        self._documents = view.documents or {"prompt": split(self._prompt)}
        # Models leave out a file's ending.
        self._names = {PurePosixPath(name).stem.casefold(): name for name in self._documents}
        self._names |= {name.casefold(): name for name in self._documents}

    @functools.cached_property
    def _numbers(self) -> dict[str, set[str]]:
        return {name: {n for part in parts for n in _with_parents(part)} for name, parts in self._documents.items()}

    @functools.cached_property
    def _text(self) -> str:
        return normal(" ".join([*(part.text for parts in self._documents.values() for part in parts), self._prompt]))

    def document(self, name: str) -> str | None:
        name = name.strip(" ,:(*").casefold()
        return self._names.get(name) or self._names.get(name.removeprefix("document "))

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
        for block in (text,) if json_in(text) is not UNSET else _CODE.split(text):
            value = json_in(block, decimals=str)  # 2.10 is not 2.1
            self._read(value if isinstance(value, dict | list) else block)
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
        elif _SECTION_KEY.fullmatch(key):
            self._reference(str(value), document)
        elif isinstance(value, str):
            self._prose(value)

    def _reference(self, text: str, document: str | None) -> None:
        """The value of a key that names sections: "2.1", "msa 2.1", "msa §2.1", "2.1 and 3" or "2.1 Payment"."""
        bare = _BARE.fullmatch(text)
        named = bare and self._sources.document(bare[1] or "")
        if "§" in text:
            self._prose(f"[{text.strip('[]')}]")
        elif bare and (named or not text[0].isdigit()):
            self._section(bare[2], named or document)
        else:
            self._prose(f"§§{text}" if text[:1].isdigit() else text, document)

    def _prose(self, text: str, document: str | None = None) -> None:
        for found in _QUOTED.finditer(text):
            quotation = found[found.lastindex or 0]
            if len(quotation.split()) >= _LEAST_QUOTED_WORDS:
                self._quote(quotation)
        text = _BRACKETED.sub(self._bracketed, text)
        for found in _IN_PROSE.finditer(text):
            before = text[max(0, found.start() - 100) : found.start()].split()
            named = before and found[0][0] == "§" and self._sources.document(before[-1])
            for number in _NUMBERS.findall(found[0]):
                # "Section 12 of the Act" is no citation where the sources say so themselves.
                self._section(number, named or document, excuse=found[0])

    def _bracketed(self, found: re.Match[str]) -> str:
        if "§" not in found[1]:
            if (bare := _BARE.fullmatch(found[1])) and (named := self._sources.document(bare[1] or "")):
                self._section(bare[2], named)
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
