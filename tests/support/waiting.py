"""Polling for a condition, with and without a loop."""

import asyncio
import contextlib
import time

PATIENCE = 60  # seconds, for what takes a moment unless the machine is loaded


async def until(condition, what="a condition"):
    """Poll until `condition()`, which may be a coroutine, is true. Gives its value."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            while True:
                value = condition()
                if value := await value if asyncio.iscoroutine(value) else value:
                    return value
                await asyncio.sleep(0.005)
    raise TimeoutError(f"waited {PATIENCE} s for {what}")


def wait_for(condition, what, timeout=PATIENCE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value
