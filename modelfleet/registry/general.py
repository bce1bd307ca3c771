"""The automatic qualification: that a model answers, and on how long a prompt. It says nothing of quality.

Its prompts are filler and go straight to a local runtime, so it needs no router and can run while an attempt waits.
"""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from modelfleet.domain.evidence import PROBE_MARK
from modelfleet.domain.jobs import Json, Kind
from modelfleet.domain.plans import AttemptError, Proposal
from modelfleet.registry.qualification import Span

SUITE = "general-1"
FIRST_SIZE = 512  # tokens
REPLY = 4  # tokens

Call: TypeAlias = Callable[[Kind, Json], Awaitable[Proposal]]

# Each is one token.
_WORDS = "the red dog and one old man can see her new car for you".split()  # noqa: SIM905
_SHORT = (4, 24, 4, 4)  # words
_USUAL_OVERHEAD = 64
_SPARE = 16  # tokens, for the reply and for the mark's changing length
_HALVINGS = 4


async def first_answers(call: Call, kinds: Sequence[Kind], concurrency: int) -> tuple[Kind, Span]:
    """The first kind of request that the model takes, tried on several slots at once. Raises AttemptError."""
    slots = asyncio.Semaphore(concurrency)

    async def ask(kind: Kind, words: int) -> int | None:
        async with slots:
            return await _counted(call, kind, words)

    errors: list[BaseException] = []
    for kind in kinds:
        sizes = _SHORT[: max(2, concurrency)]
        counts = await asyncio.gather(*(ask(kind, words) for words in sizes), return_exceptions=True)
        if failed := [count for count in counts if isinstance(count, BaseException)]:
            errors += failed
            continue
        short, longer = counts[:2]
        grows = isinstance(short, int) and isinstance(longer, int) and longer - short > (_SHORT[1] - _SHORT[0]) / 2
        overhead = max(0, short - _SHORT[0]) if grows and isinstance(short, int) else None
        stable = _SHORT[1] + (overhead or 0)
        return kind, Span(stable=stable, tried=stable, overhead=overhead)
    raise errors[0]


async def extend(call: Call, kind: Kind, span: Span, size: int) -> Span:
    """Try a prompt of `size` tokens, and if it fails, look for the limit. Raises AttemptError in an outage."""
    for _ in range(1 + _HALVINGS):
        span = await _try(call, kind, span, size)
        if span.fails_at is None or span.fails_at - span.tried < 2 * _USUAL_OVERHEAD:
            break
        size = (span.tried + span.fails_at) // 2
    return span


async def _try(call: Call, kind: Kind, span: Span, size: int) -> Span:
    overhead = _USUAL_OVERHEAD if span.overhead is None else span.overhead
    words = max(1, size - overhead - _SPARE)
    try:
        counted = await _counted_twice(call, kind, words)
        if span.overhead is None or counted is None:
            return replace(span, stable=max(span.stable, words), tried=size)
        # A low count may only be a thrifty tokenizer. One that does not grow with the prompt is truncation.
        if counted < 0.95 * (words + overhead) and (await _counted(call, kind, words + words // 8) or 0) <= counted + 2:
            return replace(span, fails_at=size, refuses=False)
        return replace(span, stable=max(span.stable, counted), tried=size)
    except AttemptError as error:
        if error.trigger in ("overflow", "rejected"):
            return replace(span, fails_at=size, refuses=span.fails_at is None or span.refuses)
        if error.trigger not in ("transient", "timeout"):
            raise
        await _counted(call, kind, _SHORT[0])  # if this works, it was the length
        return replace(span, fails_at=size, refuses=False)


async def _counted_twice(call: Call, kind: Kind, words: int) -> int | None:
    try:
        return await _counted(call, kind, words)
    except AttemptError as error:
        if error.trigger != "transient":
            raise
    return await _counted(call, kind, words)


async def _counted(call: Call, kind: Kind, words: int) -> int | None:
    """The input tokens that the runtime says it read."""
    # The random start keeps a prompt cache from answering for the model.
    text = f"{PROBE_MARK}{secrets.randbelow(9000) + 1000}] {' '.join(itertools.islice(itertools.cycle(_WORDS), words))}"
    bodies: dict[Kind, Json] = {
        "chat": {"messages": [{"role": "user", "content": text}]},
        "embedding": {"input": text},
        "rerank": {"query": text, "documents": [_WORDS[0]]},
    }
    usage = (await call(kind, bodies[kind])).usage
    return usage.input + usage.cached_input + usage.cache_write if usage else None
