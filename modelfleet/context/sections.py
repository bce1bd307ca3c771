"""The parser that splits a document into numbered sections, keeping the document's own numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from modelfleet.context.finding import plain

NUMBER = r"\d{1,3}(?:\.\d{1,3}){0,4}"
KEYWORD = r"(?:§+|(?i:section|clause|article|art\.))"
_HEADING = re.compile(
    r"[ \t]{0,16}(?:(?P<hashes>#{1,6})(?:\s+|(?=[A-Z][a-z])))?(?:\*\*)?"
    rf"(?:(?:(?P<keyword>{KEYWORD})\s{{0,4}})?(?P<number>{NUMBER}|[IVXL]{{1,7}}(?(keyword)|(?=\.\s)))"
    r"(?P<stop>[.):]?)(?:\*\*)?(?:\s+|$|(?<=[.)])(?=[A-Z][A-Za-z])))?(?P<title>.*)"
)
_UNDERLINE = re.compile(r" {0,3}(?:(={3,})|-{3,})\s*")
_FENCE = re.compile(r"\s*(```|~~~)[`~]*+[^`~]*")
_WRAPPED = re.compile(r"(?i)\w\s(?:section|clause|article|paragraph)s?\s*$")  # its number is on the next line
_ONES = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_ROMAN = [tens + ones for tens in ("", "X", "XX", "XXX") for ones in _ONES]
# Markdown's headings are 1 to 6 deep. Under them come "Article 4", then "4.", then "4.1".
_KEYWORD_DEPTH = 7
_PLAIN_DEPTH = 8


class Section(Struct, frozen=True):
    number: str  # unique in its document: a second "1" is "1-2"
    text: str
    title: str = ""
    depth: int = _PLAIN_DEPTH
    counted: bool = False  # the document gave it no number


class _Start(Struct, frozen=True):
    line: int
    number: str | None
    title: str = ""
    depth: int = _PLAIN_DEPTH


def split(text: str) -> tuple[Section, ...]:
    """Without headings, paragraphs are counted instead. Text before the first heading is section 0, if that is free."""
    lines = text.removeprefix("\ufeff").splitlines()
    starts = list(_headings(lines)) or list(_paragraphs(lines))
    if not starts:
        return ()
    prefix = "h" if any(start.number for start in starts) else ""
    if "".join(lines[: starts[0].line]).strip():
        starts.insert(0, _Start(0, None if starts[0].number == "0" else "0", depth=_PLAIN_DEPTH * 2))
    seen: Counter[str] = Counter()
    sections = []
    for start, end in zip(starts, [*(start.line for start in starts[1:]), len(lines)], strict=True):
        seen[start.number or ""] += 1
        times = seen[start.number or ""]
        number = f"{prefix}{times}" if not start.number else start.number + (f"-{times}" if times > 1 else "")
        body = "\n".join(lines[start.line : end]).strip()
        sections.append(Section(number, body, start.title, start.depth, counted=not start.number))
    return tuple(sections)


def named(sections: Sequence[Section], name: str) -> list[int]:
    """Where the sections with this number or title stand. More than one means that the name is ambiguous."""
    name = " ".join(plain(name).strip(" §.").casefold().split())
    return [
        index
        for index, section in enumerate(sections)
        if name in (section.number.casefold(), section.number.partition("-")[0].casefold(), section.title.casefold())
    ]


def with_subsections(sections: Sequence[Section], index: int) -> Sequence[Section]:
    top, end = sections[index], index + 1
    while end < len(sections) and _under(top, sections[end]):
        end += 1
    return sections[index:end]


def _under(top: Section, section: Section) -> bool:
    if section.number.startswith(f"{top.number}."):
        return True
    # "3." is no part of "## 2", however it is set.
    return section.depth > top.depth and (top.counted or section.counted or not top.number[0].isdigit())


def _headings(lines: Sequence[str]) -> Iterator[_Start]:
    chapter = None
    top = romans = 0
    for index in _outside_code(lines):
        found, above = _HEADING.match(plain(lines[index])), lines[index - 1].strip() if index else ""
        assert found
        level = len(found["hashes"] or "") or (0 if above else _underlined(lines, index))
        in_turn = [] if above else [str(top + 1)]
        if romans or not top:  # else "I." is an item of a list
            in_turn += _ROMAN[romans + 1 : romans + 2]
        if not (level or (_numbers_a_section(found, in_turn) and not _WRAPPED.search(above[-20:]))):
            continue
        number, title = found["number"], " ".join(found["title"].split()).strip(" *#.:-\u2013\u2014")
        dots, roman = (number.count("."), number.isalpha()) if number else (0, False)
        top = int(number.partition(".")[0]) if number and not roman else top
        romans += roman
        if level or roman or (found["keyword"] and not dots):
            chapter = number
            yield _Start(index, number, title, level or _KEYWORD_DEPTH)
        else:
            # Under "Article 4", paragraph "2." is cited as 4.2.
            yield _Start(index, f"{chapter}.{number}" if chapter and not dots else number, title, _PLAIN_DEPTH + dots)


def _outside_code(lines: Sequence[str]) -> Iterator[int]:
    """The lines that hold text. A fence that is never closed hides none, or a part would run to the document's end."""
    fence = None
    within: list[int] = []
    for index, line in enumerate(lines):
        mark = _FENCE.fullmatch(line)
        if mark and fence in (None, mark[1]):
            fence, within = None if fence else mark[1], []
        elif fence:
            within.append(index)
        elif line.strip():
            yield index
    yield from (index for index in within if lines[index].strip())


def _underlined(lines: Sequence[str], index: int) -> int:
    """The level of a heading that is marked by the line under it, or else 0."""
    under = index + 1 < len(lines) and _UNDERLINE.fullmatch(lines[index + 1])
    return (1 if under[1] else 2) if under else 0


def _numbers_a_section(found: re.Match[str], in_turn: Sequence[str]) -> bool:
    """A wrapped sentence can start with a number too, as in "30 days" or "clause 4 applies", and a name with "V."."""
    number, lower = found["number"], found["title"][:1].islower()
    if not number or (found["keyword"] or "").islower():
        return False
    if number in in_turn and (found["stop"] or not lower):
        return True
    return not lower and bool(found["keyword"] or (number[0].isdigit() and (found["stop"] or "." in number)))


def _paragraphs(lines: Sequence[str]) -> Iterator[_Start]:
    for index, line in enumerate(lines):
        if line.strip() and (index == 0 or not lines[index - 1].strip()):
            yield _Start(index, None)
