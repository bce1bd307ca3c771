"""Labelled examples, and their grading by rule: no model marks an answer. Pure."""

import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec import DecodeError, Struct, json

from modelfleet.checks import reading
from modelfleet.config.vetting import RouteVetting
from modelfleet.domain.jobs import Json, Kind, text_of
from modelfleet.vetting.answers import same_answer

VALIDATOR = "grading-1"  # raise it with any change that could alter a mark
_BY_VALUE = RouteVetting()


class Example(Struct, frozen=True):
    kind: Kind
    body: Json  # without `model`
    expected: str  # text, JSON, a tool call as JSON, or the index of the best document
    answer: str | None = None  # a pattern: the part to grade is the first group of its last match


def chat(content: str | list[Json], expected: str, answer: str | None = None, **fields: object) -> Example:
    return Example("chat", {"messages": [{"role": "user", "content": content}], **fields}, expected, answer)


def is_right(example: Example, response: Json) -> bool:
    given = answer_in(example, response)
    return given is not None and same_answer(_BY_VALUE, _reply(example.expected), _reply(given))


def answer_in(example: Example, response: Json) -> str | None:
    """The part of a reply that is graded. None for a reply of the wrong shape."""
    with suppress(LookupError, TypeError, ValueError, DecodeError, ZeroDivisionError):
        return _answer_in(example, response)
    return None


def _answer_in(example: Example, response: Json) -> str | None:
    if example.kind == "rerank":
        return str(max(response["results"], key=lambda result: result["relevance_score"])["index"])
    if example.kind == "embedding":
        query, *documents = (item["embedding"] for item in sorted(response["data"], key=lambda item: item["index"]))
        return str(max(range(len(documents)), key=lambda index: _closeness(query, documents[index])))
    if calls := response["choices"][0]["message"].get("tool_calls"):
        (call,) = (call["function"] for call in calls)
        return json.encode({"name": call["name"], "arguments": json.decode(call["arguments"])}).decode()
    return reading.answer_in(text_of(response).rpartition("</think>")[2], example.answer)


def _closeness(query: Sequence[float], document: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(query, document, strict=True)) / math.hypot(*document)


def _reply(text: str) -> Json:
    return {"choices": [{"message": {"content": text}}]}
