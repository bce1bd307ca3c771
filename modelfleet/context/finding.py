"""Finding what a `Finder` names in a text, and redacting it."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import TypeAlias

from modelfleet.config.documents import Finder
from modelfleet.context.detectors import DETECTORS, PERSONAL

_INVISIBLE = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2064\ufeff]")
_ENCODED = re.compile(r"data:[\w./+-]+;base64,[A-Za-z0-9+/=]*")
_ESCAPE = re.compile(r"\\(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|[nrt])")

_TYPOGRAPHY = str.maketrans("\u2019\u2010\u2012\u2013\u2014", "'----")
_GAP = r"\s_-"
_LETTERS = re.compile(rf"((?<=[^{_GAP}])[{_GAP}]+(?=[^{_GAP}]))?(\S)")
_Trie: TypeAlias = dict[str, "_Trie"]  # by letter, or one of these marks
_AFTER_GAP, _WORD_ENDS = "gap", "end"


def plain(text: str) -> str:
    """Without the invisible and look-alike characters that pasted text brings, and that would hide a match."""
    return text if text.isascii() else unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def strings_in(value: object, *, names: bool = False) -> Iterator[str]:
    """Every text in a JSON value. One that holds JSON's escapes comes a second time, with those undone."""
    if isinstance(value, str):
        if not _ENCODED.fullmatch(value):
            yield value
            if "\\" in value:
                yield _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", value)
    elif isinstance(value, dict):
        yield from value if names else ()
        for name, item in value.items():
            yield from strings_in(item, names=name in ("properties", "metadata"))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item)


def first_found(finder: Finder, text: str) -> str | None:
    """The kind of the first thing found, never the thing itself."""
    return next((kind for _, _, kind in _spans(finder, plain(text))), None)


def redact(finder: Finder, text: str) -> str:
    """Equal finds get the same placeholder, such as [EMAIL 2], so that the text keeps its sense."""
    text = plain(text)
    placeholders: dict[str, str] = {}
    pieces = []
    done = 0
    for start, end, kind in sorted(_spans(finder, text), key=lambda span: (span[0], -span[1])):
        if start >= done:
            placeholder = f"[{kind.upper()} {len(placeholders) + 1}]"
            pieces += [text[done:start], placeholders.setdefault(text[start:end].casefold(), placeholder)]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _spans(finder: Finder, text: str) -> Iterator[tuple[int, int, str]]:
    if finder.words:
        yield from ((*found.span(), "name") for found in _any_of(finder.words).finditer(text.translate(_TYPOGRAPHY)))
    for pattern in finder.patterns:
        yield from ((*found.span(), "term") for found in re.finditer(pattern, text) if found[0])
    for given in finder.detect:
        for name in PERSONAL if given == "personal" else (given,):
            yield from ((start, end, name) for start, end in DETECTORS[name](text, finder.regions))


@functools.lru_cache(maxsize=256)
def _any_of(words: tuple[str, ...]) -> re.Pattern[str]:
    """Also inside host names and identifiers ("acme-db", "acme_prod2", "myAcmeApi"), and across a line break.

    Words share their common beginnings, so that a search takes no longer for thousands than for a few.
    """
    root: _Trie = {}
    for word in words:
        node = root
        for gap, letter in _LETTERS.findall(plain(word).translate(_TYPOGRAPHY).removesuffix(".") or word):
            node = node.setdefault(letter.lower()[0], {})
            if gap:
                node[_AFTER_GAP] = {}
        node[_WORD_ENDS] = {}
    # Scripts without spaces have no word edges, so only letters that come before U+0E00 continue a word.
    letter = r"[^\W\d_\u0e00-\U0010ffff]"
    hump = "(?-i:(?<=[a-z])(?=[A-Z]))"
    return re.compile(rf"(?:(?<!{letter})|{hump})(?i:{_spelt(root)})(?:(?!{letter})|{hump})")


def _spelt(node: _Trie) -> str:
    branches = [
        (f"[{_GAP}]*" if _AFTER_GAP in onward else "") + re.escape(letter) + _spelt(onward)
        for letter, onward in node.items()
        if letter not in (_AFTER_GAP, _WORD_ENDS)
    ]
    if _WORD_ENDS in node:
        branches.append("")  # last, so that the longest word wins
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
