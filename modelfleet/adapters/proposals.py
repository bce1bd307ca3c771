"""Checks the shape of a reply, and reads its usage, confidence and citations."""

import math
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from modelfleet.adapters import failures
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.money import Usage
from modelfleet.domain.plans import Proposal

_Count = Annotated[int, Meta(ge=0, le=10**10)]


class _Details(Struct):
    cached_tokens: _Count | None = None
    cache_write_tokens: _Count | None = None


class _Counts(Struct):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None


class _Function(Struct):
    name: str
    arguments: str = ""


class _Call(Struct):
    function: _Function | None = None


class _Message(Struct):
    content: str | None = None
    tool_calls: list[_Call] | None = None
    annotations: list[Json] | None = None


class _Token(Struct):
    logprob: float | None = None


class _Logprobs(Struct):
    content: list[_Token] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    citations: list[str | Json] | None = None


def proposal_of(kind: Kind, response: Json, first_token: float | None) -> Proposal:
    """Raises ValueError, or a lookup's error, if the reply has the wrong shape."""
    response.pop("fleet", None)  # only the fleet may write there
    usage = _usage(kind, response.get("usage"))
    if usage is None:
        response.pop("usage", None)
    if kind != "chat":
        msgspec.convert(response["data" if kind == "embedding" else "results"], list[Json])
        return Proposal(response, usage, first_token=first_token)
    completion = msgspec.convert(response, _Completion)
    if any(choice.finish_reason in ("error", "abort") for choice in completion.choices):
        raise failures.cut()
    first = completion.choices[0]
    cited = [*(first.message.annotations or ()), *(completion.citations or ())]
    citations = tuple({"url": one} if isinstance(one, str) else one for one in cited)
    return Proposal(response, usage, _confidence(first.logprobs), citations, first_token)


def openai_usage(fresh: int, written: int, cached: int = 0, cache_write: int = 0) -> Json:
    """Counts that do not overlap, in OpenAI's form, where the prompt's count includes the cache's."""
    read = fresh + cached + cache_write
    usage: Json = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if cached or cache_write:
        usage["prompt_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": cache_write}
    return usage


def _usage(kind: Kind, given: Any) -> Usage | None:
    """None where the counts are absent or make no sense, so that the call is charged at its ceiling."""
    try:
        counts = msgspec.convert(given, _Counts)
    except msgspec.ValidationError:
        return None
    if kind != "chat":
        tokens = counts.prompt_tokens or counts.total_tokens
        return Usage(tokens) if tokens else None
    read, details = counts.prompt_tokens, counts.prompt_tokens_details or _Details()
    cached, cache_write = details.cached_tokens or 0, details.cache_write_tokens or 0
    if read is None or counts.completion_tokens is None or cached + cache_write > read:
        return None
    # Some providers count reasoning in the total alone.
    written = max(counts.completion_tokens, (counts.total_tokens or 0) - read)
    return Usage(read - cached - cache_write, written, cached, cache_write) if read or written else None


def _confidence(logprobs: _Logprobs | None) -> float | None:
    """The geometric mean of the tokens' probabilities."""
    known = [token.logprob for token in (logprobs and logprobs.content) or () if token.logprob is not None]
    return math.exp(min(sum(known) / len(known), 0.0)) if known else None
