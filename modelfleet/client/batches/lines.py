"""From one record of a batch's input to the request that it stands for."""

import hashlib
import re
import sqlite3
from typing import Any

import msgspec

from modelfleet.config.parsing import nearest
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Failure, Json, Kind
from modelfleet.domain.requests import check_nesting, decode_json

KINDS: dict[str, Kind] = {"/v1/chat/completions": "chat", "/v1/embeddings": "embedding", "/v1/rerank": "rerank"}

_ENVELOPE = ("custom_id", "method", "url", "body")
_ID_NAMES = ("custom_id", "id")
_ROUTE_NAMES = ("route", "model")
_COUNTS = ("max_tokens", "max_completion_tokens", "seed", "n")
_SHARES = ("temperature", "top_p")  # never a thousand, so a comma in one is a decimal comma
_WORDS = ("stop", "tool_choice")  # text, or else a list or an object
_REQUEST_FIELDS = (*_COUNTS, *_SHARES, *_WORDS, "response_format", "tools", "fleet")
_CHAT = "/v1/chat/completions"
_DEEPEST_COLUMN = 64
_JOB_OPTIONS = ("classification", "boundary")
_UNDECODED = re.compile("[\udc80-\udcff]")  # what errors="surrogateescape" leaves of a bad byte
NOT_TEXT = "it has a NUL or a byte that is not UTF-8. Save it as UTF-8, or give `modelfleet run` its --encoding"


class Line(msgspec.Struct, frozen=True):
    index: int  # among the records, from 1
    custom_id: str
    digest: str  # of what it asks, so that an edited line is not given the old one's answer
    size: int
    kind: Kind = "chat"
    body: Json = {}
    columns: Json = {}  # the rest of a plain record, which is copied to the output
    fault: Failure | None = None


def column_name(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def is_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _UNDECODED.search(text))


class LineReader:
    """Numbers the records of one pass over a file. A bad one becomes a line with a fault, and never stops the pass."""

    def __init__(
        self,
        *,
        route: str | None = None,
        usual_route: str | None = None,
        column: str = "prompt",
        url: str = _CHAT,
    ) -> None:
        self._url = url  # for lines that name none
        self._route = route  # overrides the lines' own
        self._usual_route = usual_route  # for lines that name none
        self._column = column_name(column)
        self._count = 0
        self._seen = sqlite3.connect("")  # a temporary database spills to disk, so memory stays level
        self._seen.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY, times INT) WITHOUT ROWID")

    def close(self) -> None:
        self._seen.close()

    def json(self, number: int, text: str) -> Line:
        if not is_text(text):
            return self.fault(number, NOT_TEXT)
        try:
            return self.record(number, decode_json(text.strip().removeprefix("\ufeff")), len(text))
        except FleetError as error:
            return self.fault(number, error.message)

    def record(self, number: int, record: Any, size: int) -> Line:
        """`number` is the record's line in the file."""
        if isinstance(record, str):
            record = {self._column: record}
        if not isinstance(record, dict):
            return self.fault(number, "expected one JSON object on each line")
        names = {column_name(name): name for name in record}
        given = next((record.pop(names.pop(name)) for name in _ID_NAMES if name in names), None)
        if isinstance(given, dict | list):
            return self.fault(number, "its id must be a string")
        named = given is not None and given != ""
        custom_id = str(given) if named else f"row-{self._count + 1}"
        if self._occurrence(custom_id) > 1:
            return self.fault(number, f"an earlier line already has the id {custom_id[:100]!r}")
        try:
            if len(names) < len(record):
                raise ValueError("two of its names differ only in case or spacing")
            kind, body, columns = self._request(record, names)
            if columns:
                check_nesting(columns, _DEEPEST_COLUMN)
            # A row's number is no part of what it asks: it changes when a row above is added or removed.
            digest = _digest([custom_id if named else self._occurrence([kind, body]), kind, body])
        except ValueError as error:
            return self.fault(number, str(error), custom_id)
        except (RecursionError, FleetError):
            return self.fault(number, "it is nested too deeply", custom_id)
        self._count += 1
        return Line(self._count, custom_id, digest, size, kind, body, columns)

    def fault(self, number: int, reason: str, custom_id: str | None = None) -> Line:
        self._count += 1
        message = f"Line {number}: {reason}"
        fault = Failure("invalid_line", message)
        return Line(self._count, custom_id or f"line-{number}", _digest(message), 0, fault=fault)

    def _occurrence(self, value: object) -> int:
        """How often it has been seen, now included."""
        # The digest alone, since the value may be confidential and this file is not sealed.
        count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1"
        digest = [_digest(value)]
        self._seen.execute(count, digest)
        return int(self._seen.execute("SELECT times FROM seen WHERE digest = ?", digest).fetchone()[0])

    def _request(self, record: Json, names: dict[str, str]) -> tuple[Kind, Json, Json]:
        kind: Kind = "chat"
        columns: Json = {}
        if self._url != _CHAT and "body" not in names:
            raise ValueError(f"a line for {self._url} needs a `body`, as in OpenAI's batch format")
        if self._column in names and not {"messages", "method"} & (names.keys() - {self._column}):
            body = self._from_prompt(record, names)
            columns = record
        elif {"body", "url", "method"} & names.keys():
            kind, body = _from_envelope({"url": self._url} | {name: record[spelt] for name, spelt in names.items()})
        elif "messages" in names:
            body = {name: record[spelt] for name, spelt in names.items()}
            _move_options(body, {name: body.pop(name) for name in _JOB_OPTIONS if name in body})
        else:
            raise ValueError(f"expected `{self._column}`, `messages`, or the `body` of OpenAI's batch format")
        if not (route := self._route or body.get("model") or self._usual_route):
            raise ValueError("it names no route. Give it a `model`, or give `modelfleet run` a --route")
        numbers = {name: _typed(name, body[name]) for name in (*_COUNTS, *_SHARES) if name in body}
        return kind, body | numbers | {"model": route}, columns

    def _from_prompt(self, record: Json, names: dict[str, str]) -> Json:
        """Takes what it uses out of the record."""

        def take(*wanted: str) -> Json:
            taken = {name: record.pop(names.pop(name)) for name in wanted if name in names}
            return {name: value for name, value in taken.items() if value is not None and value != ""}

        prompt = take(self._column).get(self._column)
        if not isinstance(prompt, str | list) or not (prompt.strip() if isinstance(prompt, str) else prompt):
            raise ValueError(f"its `{self._column}` is {'empty' if isinstance(prompt, str | None) else 'not text'}")
        system = [{"role": "system", "content": text} for text in take("system").values()]
        body = {"messages": [*system, {"role": "user", "content": prompt}]}
        body |= {name: _typed(name, value) for name, value in take(*_REQUEST_FIELDS).items()}
        _move_options(body, take(*_JOB_OPTIONS))
        if not isinstance(fleet := body.get("fleet"), dict) or "classification" not in fleet:
            _check_unmarked(record)
        # Under --route, a column named `model` is more likely to be data.
        route = None if self._route else next((name for name in _ROUTE_NAMES if name in names), None)
        return body | {"model": take(route).get(route)} if route else body


def _from_envelope(record: Json) -> tuple[Kind, Json]:
    for name in record.keys() - _ENVELOPE:
        raise ValueError(f"unknown key {name[:100]!r}. Request fields go inside `body`")
    url = "/" + str(record["url"]).strip().strip("/").lower()
    if url not in KINDS:
        raise ValueError(f"a batch cannot call {url[:100]!r}{nearest(url, KINDS)}")
    if str(record.get("method", "POST")).strip().upper() != "POST":
        raise ValueError("`method` must be POST")
    if not isinstance(record.get("body"), dict):
        raise ValueError("`body` must be a JSON object")
    return KINDS[url], record["body"]


def _typed(name: str, value: Any) -> Any:
    """A spreadsheet's cells are all text, and a data frame writes 20.0 for 20 in a column that has gaps."""
    typed = value
    if isinstance(value, str):
        try:
            typed = decode_json(value.replace(",", ".") if name in _SHARES else value)
        except FleetError:
            if name not in _WORDS:
                raise _mistyped(name, value) from None
    if name in _WORDS:
        return typed if isinstance(typed, list | dict) else value
    if name in _COUNTS and isinstance(typed, float):
        if not str(value).endswith(".0"):  # 1.000 may be a thousand
            raise _mistyped(name, value)
        return int(typed)
    return typed


def _mistyped(name: str, value: object) -> ValueError:
    example = "a whole number like 1000" if name in _COUNTS else "a number like 0.5" if name in _SHARES else "JSON"
    return ValueError(f"`{name}` is {str(value)[:100]!r}. Write it as {example}")


def _check_unmarked(columns: Json) -> None:
    """A mark under another heading, or a misspelt one, must not be passed over as data."""
    for name, value in columns.items():
        if isinstance(value, str) and value.strip().lower() in ("confidential", "restricted"):
            raise ValueError(f"`{name[:100]}` says {value.strip()}, but only a `classification` is obeyed. Give it one")


def _move_options(body: Json, options: Json) -> None:
    for name, value in options.items():
        fleet = body.setdefault("fleet", {})
        tidy = value.strip().lower() if isinstance(value, str) else value
        if not isinstance(fleet, dict) or fleet.setdefault(name, tidy) != tidy:
            raise ValueError(f"`{name}` is at odds with its `fleet` options")


def _digest(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()
