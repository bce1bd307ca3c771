"""Plays an answer onto a connection, at a pace and with a fault."""

import asyncio
import functools
import threading

from modelfleet.testing.answers import Answer
from modelfleet.testing.refusals import REFUSALS, error_frame, refusal
from modelfleet.testing.script import Fault
from modelfleet.testing.wire import END, Wire, chunked, response, stream_head

_BREAKS = ("cut", "short", "stall", "stream_error")


def refuse(wire: Wire, dialect: str, kind: str, headers: str = "") -> None:
    wire.write(response(REFUSALS[kind][0], refusal(dialect, kind), headers))


async def released(hold: threading.Event | None) -> None:
    while hold and not hold.is_set():
        await asyncio.sleep(0.01)


async def fail_outright(wire: Wire, dialect: str, fault: Fault) -> bool:
    """Play a fault that needs no answer. False if this one does."""
    if fault.kind in REFUSALS:
        headers = f"Location: {fault.location}\r\n" if fault.kind == "redirect" else ""
        if fault.retry_after is not None:
            headers += f"Retry-After: {fault.retry_after}\r\n"
        refuse(wire, dialect, fault.kind, headers)
    elif fault.kind == "reset":
        wire.reset()
    elif fault.kind == "garbage":
        wire.write(response(200, b"<html>Please sign in.</html>"))
    elif fault.kind == "silence":
        await asyncio.Future()
    else:
        return False
    return True


async def send_whole(wire: Wire, dialect: str, answer: Answer, fault: Fault | None, pace: float) -> None:
    if pace:
        await asyncio.sleep(pace * len(answer.tokens))
    half = len(answer.whole) // 2
    match fault and fault.kind:
        case "cut":
            wire.write(response(200, answer.whole)[:-half])
            wire.transport.close()
        case "stall" | "late":
            wire.write(response(200, answer.whole)[:-half])
            await asyncio.Future()
        case "short":
            wire.write(response(200, answer.whole[:half]))
        case "stream_error":
            wire.write(response(200, refusal(dialect, "overloaded")))
        case _:
            wire.write(response(200, answer.whole))


async def send_stream(wire: Wire, dialect: str, answer: Answer, fault: Fault | None, pace: float) -> None:
    head = stream_head("application/x-ndjson" if dialect == "ollama" else "text/event-stream")
    if not fault and not pace:
        wire.write(head + _at_once(answer))
        return
    kind = fault and fault.kind
    comment = b"\n" if dialect == "ollama" else b": still here\n\n"
    wire.write(head + chunked(answer.opening))
    while kind == "late":
        await asyncio.sleep(0.05)
        wire.write(chunked([comment]))
    for index, token in enumerate(answer.tokens[: fault.after if fault and kind in _BREAKS else None]):
        if index and pace:
            await asyncio.sleep(pace)
        for packet in _split(token) if kind == "split" else [comment + token if kind == "comments" else token]:
            wire.write(chunked([packet]))
            if kind == "split":
                await asyncio.sleep(0.002)
    await released(fault.hold if fault else None)
    match kind:
        case "cut":
            wire.transport.close()
        case "stall":
            await asyncio.Future()
        case "short":
            wire.write(END)
        case "stream_error":
            wire.write(chunked([error_frame(dialect)]) + END)
        case _:
            wire.write(chunked(answer.closing + (() if kind == "no_done" else answer.marker)) + END)


@functools.lru_cache(maxsize=64)
def _at_once(answer: Answer) -> bytes:
    return chunked(answer.opening + answer.tokens + answer.closing + answer.marker) + END


def _split(frame: bytes) -> list[bytes]:
    cuts = sorted({3, len(frame) - 1, *(at for at, byte in enumerate(frame) if byte & 0xC0 == 0x80)})
    return [frame[start:end] for start, end in zip([0, *cuts], [*cuts, len(frame)], strict=True)]
