"""The files that `modelfleet run` reads: JSON Lines, or a table with a prompt column."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from modelfleet.client.batches.lines import NOT_TEXT, Line, LineReader, column_name, is_text
from modelfleet.domain.errors import FleetError

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a table of one column, a comma is part of the prompt
_MOST_TITLE_LINES = 50
_NO_RECORD = re.compile(r"\s*($|```|//|#)")  # in JSON Lines: a blank line, a code fence or a comment
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Input:
    path: Path
    route: str | None = None
    usual_route: str | None = None
    column: str = "prompt"
    encoding: str = "utf-8"

    def lines(self) -> Iterator[Line]:
        """One pass over the file. Raises FleetError only where the file as a whole cannot be made out."""
        reader = LineReader(route=self.route, usual_route=self.usual_route, column=self.column)
        try:
            with closing(reader), self._open() as file:
                first = next((text.strip() for text in _texts(file) if not _NO_RECORD.match(text)), "")
                file.seek(0)
                if first in ("[", "{") or first.startswith("[{"):
                    raise ValueError("this is one JSON document. Write one object on each line, as `jq -c '.[]'` does")
                if first.startswith("{") or self.path.suffix.lower() in _JSON_SUFFIXES:
                    numbered = enumerate(_texts(file), 1)
                    yield from (reader.json(number, text) for number, text in numbered if not _NO_RECORD.match(text))
                else:
                    yield from _table(_texts(file), reader, column_name(self.column))
        except UnicodeError:
            raise FleetError("invalid_request", f"{self.path}: it is not {self.encoding} text") from None
        except (OSError, ValueError, LookupError) as error:
            raise FleetError("invalid_request", f"{self.path}: {getattr(error, 'strerror', error)}") from None

    def _open(self) -> TextIO:
        if self.path.suffix.lower() in _WORKBOOK_SUFFIXES:
            raise ValueError("this is a workbook. Save the sheet as CSV UTF-8")
        if self.path.exists() and not self.path.is_file():
            raise ValueError("the input is read more than once, so it must be a file, not a folder or a pipe")
        return self.path.open(encoding=self.encoding, errors="surrogateescape")


def _texts(file: TextIO) -> Iterator[str]:
    # Files that were joined end to end keep a byte-order mark each.
    return (text.removeprefix("\ufeff") for text in file)


def _table(texts: Iterator[str], reader: LineReader, column: str) -> Iterator[Line]:
    csv.field_size_limit(2**31 - 1)
    above, separator, header = _find_header(texts, column)
    names = [name or f"column_{place}" for place, name in enumerate(header, 1)]
    plain = [column_name(name) for name in names]
    if repeated := next((name for name in plain if plain.count(name) > 1), None):
        raise ValueError(f"line {above}: two columns are named {repeated!r}")
    rows = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = above + rows.line_num + 1
        try:
            cells = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error:
            reason = 'its quotes do not match. Put " round the whole cell, and write each " inside it twice'
            if above + rows.line_num > number:  # then there is no telling where the next row starts
                raise ValueError(f"line {number}: {reason}") from None
            yield reader.fault(number, reason)
            continue
        row = "".join(cells)
        if not row or cells == header or row == "```":
            continue
        if not is_text(row):
            yield reader.fault(number, NOT_TEXT)
        elif any(cells[len(names) :]):
            yield reader.fault(number, f"it has more cells than the header. Put quotes round text with a {separator!r}")
        else:
            pairs = zip(names, itertools.chain(cells, itertools.repeat("")), strict=False)
            record = {name: cell for (name, cell), title in zip(pairs, header, strict=True) if title or cell}
            yield reader.record(number, record, len(row))


def _find_header(texts: Iterator[str], column: str) -> tuple[int, str, list[str]]:
    """The first line that names the prompt column: its number, its separator and its cells."""
    top = []
    for number, text in enumerate(itertools.islice(texts, _MOST_TITLE_LINES), 1):
        splits = {mark: _cells(text, mark) for mark in _NO_SEPARATOR + _SEPARATORS}
        if found := [mark for mark, cells in splits.items() if column in map(column_name, cells)]:
            separator = max(found, key=lambda mark: len(splits[mark]))
            return number, separator, splits[separator]
        top.append(text)
    if not all(map(is_text, top)):
        raise ValueError(NOT_TEXT)
    first = next((text.strip()[:200] for text in top if text.strip()), "")
    if not first:
        raise ValueError("it is empty")
    raise ValueError(f"no column is named {column!r}. Choose one with --column. The file begins: {first!r}")


def _cells(text: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
