"""A user's labelled examples: any file that `modelfleet run` reads, with a column of expected answers."""

import base64
import mimetypes
from pathlib import Path

from msgspec import json

from modelfleet.client.batches.inputs import Input
from modelfleet.client.batches.lines import Line, column_name
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json
from modelfleet.registry.grading import Example
from modelfleet.registry.suites import retrieval

_EXPECTED = ("expected", "label", "answer")
_KINDS = {"embedding": "embedding", "reranker": "rerank"}
_MOST_FAULTS = 10


def read_examples(source: Input, role: str | None, answer: str | None) -> list[Example]:
    """Any bad line refuses the file, since a score on the rest would not be the score that was asked for."""
    examples, faults = [], []
    for line in source.lines():
        try:
            examples.append(_example(line, source.path.parent, role, answer))
        except ValueError as error:
            faults.append(line.fault.message if line.fault else f"Example {line.index}: {error}")
            if len(faults) == _MOST_FAULTS:
                break
    if faults or not examples:
        raise FleetError("invalid_request", "\n".join([f"{source.path}:", *(faults or ["It holds no examples."])]))
    return examples


def _example(line: Line, folder: Path, role: str | None, answer: str | None) -> Example:
    if line.fault:
        raise ValueError
    body = {name: value for name, value in line.body.items() if name != "model"}
    columns = {column_name(name): value for name, value in line.columns.items()}
    columns |= {name: body.pop(name) for name in (*_EXPECTED, "image") if name in body}
    named = [name for name in _EXPECTED if name in columns]
    if not named or (len(named) > 1 and "expected" not in named):
        raise ValueError("put its right answer in one column, named `expected`")
    if (expected := columns[named[0]]) is None or not str(expected).strip():
        raise ValueError(f"its `{named[0]}` is empty")
    if line.kind != "chat" or not isinstance(body.get("messages"), list) or not body["messages"]:
        raise ValueError("expected a `prompt` or a list of `messages`")
    if role in _KINDS:
        found = _retrieval(_KINDS[role], body, columns.get("documents"), expected)
        return Example(found.kind, found.body | {name: body[name] for name in {"fleet"} & body.keys()}, found.expected)
    if image := columns.get("image"):
        _attach(body["messages"][-1], str(image), folder)
    return Example("chat", body, expected if isinstance(expected, str) else json.encode(expected).decode(), answer)


def _retrieval(kind: str, body: Json, documents: object, expected: object) -> Example:
    if not isinstance(documents, list) or len(documents) < 2 or not all(isinstance(text, str) for text in documents):
        raise ValueError("this role needs `documents`, a list of two or more texts")
    if expected not in documents:
        raise ValueError("`expected` must be the text of one of its `documents`")
    return retrieval(kind, body["messages"][-1]["content"], documents, documents.index(expected))


def _attach(message: object, image: str, folder: Path) -> None:
    if not isinstance(message, dict) or not isinstance(message.get("content"), str):
        raise ValueError("an `image` goes with a prompt that is plain text")
    if not image.startswith("data:"):
        path = folder / image.strip().replace("\\", "/")
        if not (kind := mimetypes.guess_type(path)[0] or "").startswith("image/"):
            raise ValueError(f"{image[:100]!r} is not named like an image, such as a .png or a .jpg")
        try:
            image = f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}") from None
    parts = [{"type": "text", "text": message["content"]}, {"type": "image_url", "image_url": {"url": image}}]
    message["content"] = parts
