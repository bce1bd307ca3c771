"""Labelled examples, and their grading by rule: no model marks an answer. Pure."""

import math
import re
from collections.abc import Sequence

from msgspec import DecodeError, Struct, json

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
    try:
        return same_answer(_BY_VALUE, _reply(example.expected), _reply(answer_in(example, response)))
    except (
        LookupError,
        TypeError,
        ValueError,
        DecodeError,
        ZeroDivisionError,
    ):  # a reply of the wrong shape is a wrong one
        return False


def answer_in(example: Example, response: Json) -> str:
    if example.kind == "rerank":
        return str(max(response["results"], key=lambda result: result["relevance_score"])["index"])
    if example.kind == "embedding":
        query, *documents = (item["embedding"] for item in sorted(response["data"], key=lambda item: item["index"]))
        return str(max(range(len(documents)), key=lambda index: _closeness(query, documents[index])))
    if calls := response["choices"][0]["message"].get("tool_calls"):
        (call,) = (call["function"] for call in calls)
        return json.encode({"name": call["name"], "arguments": json.decode(call["arguments"])}).decode()
    text = text_of(response).rpartition("</think>")[2]
    if example.answer is None:
        return text
    last = list(re.finditer(example.answer, text))[-1]
    return last[1 if last.re.groups else 0] or ""


def _closeness(query: Sequence[float], document: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(query, document, strict=True)) / math.hypot(*document)


def _reply(text: str) -> Json:
    return {"choices": [{"message": {"content": text}}]}
