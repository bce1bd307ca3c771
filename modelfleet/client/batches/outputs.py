"""The output file of `modelfleet run`, which is also its record of what is done."""

import asyncio
import fcntl
import os
import secrets
import shutil
import sqlite3
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from modelfleet.client.batches.inputs import Input
from modelfleet.client.batches.lines import Line
from modelfleet.client.batches.running import labels_of, output_id
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Failure, Json
from modelfleet.domain.money import parse_money

_OPENING = b'{"id":"batch_req_'
_LINES_PER_TURN = 256
_MOST_EXAMPLES = 5


class _Written(msgspec.Struct):
    id: str
    custom_id: str
    error: Failure | None = None


class Output:
    """Outputs are appended as they come, and put in the input's order at the end."""

    def __init__(self, source: Input, path: Path, file: BinaryIO, index: sqlite3.Connection, batch: str) -> None:
        self.batch = batch
        self.total = self.resumed = self.succeeded = self.cost = 0
        self.failures: Counter[str] = Counter()
        self.examples: list[tuple[str, Failure]] = []
        self._source = source
        self._path = path
        self._file = file
        self._index = index
        # `place` is the line's place in the input; an output without one answers something that is no longer asked.
        index.execute("CREATE TABLE outputs (id TEXT PRIMARY KEY, start INT, place INT) WITHOUT ROWID")
        self._read_answers()
        self._match_input()

    async def unanswered(self) -> AsyncIterator[Line]:
        for line in self._source.lines():
            if self._start_of(line) is None:
                yield line
            if line.index % _LINES_PER_TURN == 0:
                await asyncio.sleep(0)

    async def write(self, line: Line, output: Json) -> None:
        self._append(line, output)
        if "fleet" in output:
            self.cost += parse_money(output["fleet"]["cost"])
        if error := output["error"]:
            self.failures[error.code] += 1
            if len(self.examples) < _MOST_EXAMPLES:
                self.examples.append((line.custom_id, error))
        else:
            self.succeeded += 1

    def finish(self) -> Path | None:
        """Answers to lines that the input no longer has were paid for, so they move to a file, which is returned."""
        earlier = self._path.with_name(f"{self._path.name}.earlier")
        (left_over,) = self._index.execute("SELECT count(*) FROM outputs WHERE place IS NULL").fetchone()
        if left_over:
            self._copy("place IS NULL ORDER BY start", earlier, "ab")
        ordered = self._path.with_name(f"{self._path.name}.ordering")
        self._copy("place IS NOT NULL ORDER BY place", ordered, "wb")
        ordered.replace(self._path)
        _marker(self._path).unlink()
        return earlier if left_over else None

    def _append(self, line: Line, output: Json) -> None:
        start = self._file.seek(0, os.SEEK_END)
        self._index.execute("REPLACE INTO outputs VALUES (?, ?, ?)", [output["id"], start, line.index])
        self._file.write(msgspec.json.encode(output) + b"\n")
        self._file.flush()

    def _text_at(self, start: int) -> bytes:
        self._file.seek(start)
        return self._file.readline().removeprefix(BOM_UTF8).rstrip()

    def _copy(self, which: str, target: Path, mode: str) -> None:
        with target.open(mode) as copy:
            shutil.copymode(self._path, target)
            for (start,) in self._index.execute(f"SELECT start FROM outputs WHERE {which}"):
                copy.write(self._text_at(start) + b"\n")
            copy.flush()
            os.fsync(copy.fileno())

    def _read_answers(self) -> None:
        decode = msgspec.json.Decoder(_Written).decode
        self._file.seek(0)
        start, text = 0, b"\n"
        for number, text in enumerate(self._file, 1):
            try:
                written = decode(text.removeprefix(BOM_UTF8)) if text.strip() else None
            except (msgspec.DecodeError, UnicodeError):
                # A run that was killed may have left its last line half written.
                if not text.endswith(b"\n") and _OPENING.startswith(text[: len(_OPENING)]):
                    self._file.truncate(start)
                    self._file.seek(start)
                    return
                message = f"{self._path}: line {number} is not a batch's output. Choose another file with -o"
                raise FleetError("conflict", message) from None
            if written and not written.error:
                self._index.execute("REPLACE INTO outputs VALUES (?, ?, NULL)", [written.id, start])
            start += len(text)
        if not text.endswith(b"\n"):
            self._file.write(b"\n")

    def _match_input(self) -> None:
        for line in self._source.lines():
            self.total += 1
            if (start := self._start_of(line)) is None:
                continue
            self.resumed += 1
            output = msgspec.json.decode(self._text_at(start))
            if (output["custom_id"], output.pop("columns", {})) == (line.custom_id, line.columns):
                self._index.execute("UPDATE outputs SET place = ? WHERE id = ?", [line.index, output_id(line)])
            else:  # it asks the same, but it has moved, or a column that no model sees was edited
                self._append(line, output | labels_of(line))

    def _start_of(self, line: Line) -> int | None:
        found = self._index.execute("SELECT start FROM outputs WHERE id = ?", [output_id(line)]).fetchone()
        return int(found[0]) if found else None


@contextmanager
def open_output(source: Input, path: Path) -> Iterator[Output]:
    """Until the run finishes, a marker beside the file holds the batch's id and keeps other runs out."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise FleetError("invalid_request", f"{path}: the output is JSON Lines, not a table. End its name in .jsonl")
    if str(path) == "-" or (path.exists() and (not path.is_file() or path.samefile(source.path))):
        raise FleetError("conflict", f"{path}: the output must be a file of its own")
    path = path.resolve()
    try:
        with ExitStack() as stack:
            marker = stack.enter_context(_marker(path).open("a+", encoding="ascii"))
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FleetError("conflict", f"{path}: another `modelfleet run` is writing to it") from None
            marker.seek(0)
            known = marker.read().strip()
            try:
                file, index = stack.enter_context(path.open("a+b")), stack.enter_context(closing(sqlite3.connect("")))
                output = Output(source, path, file, index, known or f"batch_{secrets.token_hex(12)}")
            except (FleetError, OSError):
                if not known:
                    _marker(path).unlink()
                raise
            if not known:
                marker.write(output.batch)
                marker.flush()
                os.fsync(marker.fileno())
            yield output
    except OSError as error:
        raise FleetError("invalid_request", f"{path}: {error.strerror}") from None


def _marker(path: Path) -> Path:
    return path.with_name(f"{path.name}.resume")
