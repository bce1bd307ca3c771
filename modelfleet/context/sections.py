"""The parser that splits a document into numbered sections, keeping the document's own numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

NUMBER = r"\d{1,3}(?:\.\d{1,3}){0,4}"
KEYWORD = r"(?:§+|(?i:section|clause|article|art\.))"
_HEADING = re.compile(
    rf"[ \t]{{0,16}}(?:(?P<hashes>#{{1,6}})[ \t]+)?(?:\*\*)?"
    rf"(?:(?:(?P<keyword>{KEYWORD})[ \t\xa0]?)?(?P<number>{NUMBER}|(?(keyword)[IVXL]{{1,7}}|(?!)))"
    r"(?P<stop>[.):]?)(?:\*\*)?(?:\s+|$))?(?P<title>.*)"
)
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
    """Without headings, paragraphs are counted instead. Text before the first heading is section 0."""
    lines = text.removeprefix("\ufeff").splitlines()
    starts = list(_headings(lines)) or list(_paragraphs(lines))
    if not starts:
        return ()
    prefix = "h" if any(start.number for start in starts) else ""
    if "".join(lines[: starts[0].line]).strip():
        starts.insert(0, _Start(0, "0", depth=_PLAIN_DEPTH * 2))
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
    name = name.strip(" §.").casefold()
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
    fenced = False
    chapter = None
    top = 0
    for index, line in enumerate(lines):
        fenced ^= line.lstrip().startswith("```")
        found = _HEADING.match(line)
        follows = None if index and lines[index - 1].strip() else top + 1
        if fenced or not found or not (found["hashes"] or _numbers_a_section(found, follows)):
            continue
        number, title = found["number"], found["title"].strip(" *#.:\t-\u2013\u2014")
        dots = number.count(".") if number else 0
        top = int(number.partition(".")[0]) if number and number[0].isdigit() else top
        if found["hashes"] or (found["keyword"] and not dots):
            chapter = number
            yield _Start(index, number, title, len(found["hashes"] or "") or _KEYWORD_DEPTH)
        else:
            # Under "Article 4", paragraph "2." is cited as 4.2.
            yield _Start(index, f"{chapter}.{number}" if chapter and not dots else number, title, _PLAIN_DEPTH + dots)


def _numbers_a_section(found: re.Match[str], follows: int | None) -> bool:
    """A wrapped sentence can start with a number too, as in "30 days" or "clause 4 applies".

    A bare number counts only where it `follows`: it is the next in turn, and starts a paragraph.
    """
    number, title = found["number"], found["title"]
    if not number or title[:1].islower() or (found["keyword"] or "").islower():
        return False
    return bool(found["keyword"] or found["stop"] or "." in number or number == str(follows))


def _paragraphs(lines: Sequence[str]) -> Iterator[_Start]:
    for index, line in enumerate(lines):
        if line.strip() and (index == 0 or not lines[index - 1].strip()):
            yield _Start(index, None)
