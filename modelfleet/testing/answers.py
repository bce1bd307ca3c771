"""A reply in each wire format. Written apart from the adapters, so that it does not share their mistakes."""

import base64
import functools
import math
import re
import struct
import zlib
from typing import Any

from msgspec import Struct, json

from modelfleet.domain.jobs import Json
from modelfleet.domain.money import Usage
from modelfleet.testing.script import Reply, Request

_WORD = re.compile(r"\s*\S+|\s+")


class Answer(Struct, frozen=True):
    """Pre-encoded: as one body, and as the frames of a stream."""

    whole: bytes
    opening: tuple[bytes, ...] = ()
    tokens: tuple[bytes, ...] = ()
    closing: tuple[bytes, ...] = ()
    marker: tuple[bytes, ...] = ()


class _Asked(Struct, frozen=True):
    model: str
    words: tuple[str, ...]
    calls: tuple[tuple[str, str], ...]
    finish: str
    usage: Usage | None
    logprob: float | None
    choices: int
    stream_usage: bool


def chat(dialect: str, request: Request, reply: Reply, *, counted: bool) -> Answer:
    body = request.body
    cap = body.get("max_completion_tokens") or body.get("max_tokens") or body.get("options", {}).get("num_predict")
    read = sum(len(text.split()) for text in request.texts)
    logprobs, usage = bool(body.get("logprobs")), bool(body.get("stream_options", {}).get("include_usage"))
    return _chat(dialect, request.model, reply, cap, read if counted else None, logprobs, body.get("n") or 1, usage)


@functools.lru_cache(maxsize=1024)
def _chat(
    dialect: str, model: str, reply: Reply, cap: int | None, read: int | None, logprobs: bool, n: int, usage: bool
) -> Answer:
    words = tuple(_WORD.findall(reply.text))
    kept = words[:cap]
    finish = reply.finish or ("length" if kept != words else "tool_calls" if reply.tool_calls else "stop")
    used = None if read is None else reply.usage or Usage(read, n * (len(kept) + len(reply.tool_calls)))
    logprob = math.log(reply.confidence) if logprobs else None
    return _DIALECTS[dialect](_Asked(model, kept, reply.tool_calls, finish, used, logprob, n, usage))


def _scores(asked: _Asked, *words: str) -> list[Json]:
    return [{"token": word, "logprob": asked.logprob, "bytes": None, "top_logprobs": []} for word in words]


def _openai(asked: _Asked) -> Answer:
    head = {"id": "chatcmpl-test", "object": "chat.completion", "created": 1, "model": asked.model}

    def frame(**fields: Any) -> bytes:
        return b"data: %b\n\n" % json.encode(head | {"object": "chat.completion.chunk"} | fields)

    def delta(fields: Json, finish: str | None = None, **more: Any) -> bytes:
        choice = {"delta": fields, "finish_reason": finish, **more}
        return b"".join(frame(choices=[{"index": index, **choice}]) for index in range(asked.choices))

    def scored(*words: str) -> Json:
        return {} if asked.logprob is None else {"logprobs": {"content": _scores(asked, *words)}}

    tokens = [delta({"content": word}, **scored(word)) for word in asked.words]
    message: Json = {"role": "assistant", "content": "".join(asked.words) or (None if asked.calls else "")}
    for index, (name, arguments) in enumerate(asked.calls):
        call = {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        parts = [call | {"function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": part}} for part in (arguments[:3], arguments[3:])]
        tokens += [delta({"tool_calls": [{"index": index, **part}]}) for part in parts]
    choice = {"message": message, "finish_reason": asked.finish, **scored(*asked.words)}
    whole: Json = head | {"choices": [{"index": index, **choice} for index in range(asked.choices)]}
    closing = [delta({}, asked.finish)]
    if used := asked.usage:
        read = used.input + used.cached_input + used.cache_write
        whole["usage"] = {
            "prompt_tokens": read,
            "completion_tokens": used.output,
            "total_tokens": read + used.output,
            "prompt_tokens_details": {"cached_tokens": used.cached_input, "cache_write_tokens": used.cache_write},
        }
        if asked.stream_usage:
            closing.append(frame(choices=[], usage=whole["usage"]))
    opening = (delta({"role": "assistant", "content": ""}),)
    return Answer(json.encode(whole), opening, tuple(tokens), tuple(closing), (b"data: [DONE]\n\n",))


def _anthropic(asked: _Asked) -> Answer:
    def event(kind: str, **fields: Any) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), json.encode({"type": kind, **fields}))

    def block(whole: Json, empty: Json, deltas: list[Json]) -> None:
        frames = [event("content_block_delta", index=len(content), delta=delta) for delta in deltas]
        frames[0] = event("content_block_start", index=len(content), content_block=whole | empty) + frames[0]
        frames[-1] += event("content_block_stop", index=len(content))
        tokens.extend(frames)
        content.append(whole)

    content: list[Json] = []
    tokens: list[bytes] = []
    if asked.words:
        deltas = [{"type": "text_delta", "text": word} for word in asked.words]
        block({"type": "text", "text": "".join(asked.words)}, {"text": ""}, deltas)
    for index, (name, arguments) in enumerate(asked.calls):
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in (arguments[:3], arguments[3:])]
        call = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": json.decode(arguments)}
        block(call, {"input": {}}, deltas)
    reasons = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
    stop = {"stop_reason": reasons.get(asked.finish, asked.finish), "stop_sequence": None}
    read, written = {}, {}
    if used := asked.usage:
        read = {
            "input_tokens": used.input,
            "cache_read_input_tokens": used.cached_input,
            "cache_creation_input_tokens": used.cache_write,
            "output_tokens": 1,
        }
        written = {"output_tokens": used.output}
    head = {"id": "msg_test", "type": "message", "role": "assistant", "model": asked.model}
    return Answer(
        json.encode(head | stop | {"content": content, "usage": read | written}),
        (event("message_start", message=head | {"content": [], "usage": read}), event("ping")),
        tuple(tokens),
        (event("message_delta", delta=stop, usage=written),),
        (event("message_stop"),),
    )


def _ollama(asked: _Asked) -> Answer:
    def line(message: Json, *words: str, **fields: Any) -> bytes:
        message = {"role": "assistant", "content": "".join(words), **message}
        scored = {} if asked.logprob is None else {"logprobs": _scores(asked, *words)}
        return json.encode({"model": asked.model, "message": message, "done": False, **scored, **fields}) + b"\n"

    calls = [{"function": {"name": name, "arguments": json.decode(arguments)}} for name, arguments in asked.calls]
    end: Json = {"done": True, "done_reason": "length" if asked.finish == "length" else "stop"}
    if used := asked.usage:
        end |= {"prompt_eval_count": used.input + used.cached_input + used.cache_write, "eval_count": used.output}
    tokens = [line({}, word) for word in asked.words] + [line({"tool_calls": [call]}) for call in calls]
    return Answer(line({"tool_calls": calls}, *asked.words, **end), (), tuple(tokens), (line({}, **end),))


_DIALECTS = {"openai": _openai, "anthropic": _anthropic, "ollama": _ollama}


def embedding(dialect: str, request: Request) -> Answer:
    """Hashed bags of words, so that texts which share words lie close."""
    given = request.body["input"]
    texts = [str(text) for text in ([given] if isinstance(given, str) else given)]
    vectors: list[Any] = [_vector(text, request.body.get("dimensions") or 16) for text in texts]
    read = sum(len(text.split()) for text in texts)
    if dialect == "ollama":
        return Answer(json.encode({"model": request.model, "embeddings": vectors, "prompt_eval_count": read}))
    if request.body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode() for vector in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = {"prompt_tokens": read, "total_tokens": read}
    return Answer(json.encode({"object": "list", "model": request.model, "data": data, "usage": usage}))


def _vector(text: str, size: int) -> list[float]:
    counts = [0] * size
    for word in text.lower().split():
        counts[zlib.crc32(word.encode()) % size] += 1
    length = math.hypot(*counts) or 1.0
    return [count / length for count in counts]


def rerank(request: Request) -> Answer:
    """Scores a document by the share of the query's words that it holds."""
    query = set(request.body["query"].lower().split())
    documents = [str(document).lower().split() for document in request.body["documents"]]
    scores = [len(query.intersection(words)) / (len(query) or 1) for words in documents]
    order = sorted(range(len(scores)), key=lambda index: -scores[index])[: request.body.get("top_n")]
    results = [{"index": index, "relevance_score": scores[index]} for index in order]
    usage = {"total_tokens": len(query) + sum(map(len, documents))}
    return Answer(json.encode({"model": request.model, "results": results, "usage": usage}))
