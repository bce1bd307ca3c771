"""Waiting on conditions."""

import asyncio
import inspect
import time


def until(condition, timeout=60, every=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(every)
    return value


async def eventually(condition, timeout=60, every=0.05):
    """As `until`, in a coroutine. The condition may be one too."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        await asyncio.sleep(every)
