"""Passing the outcomes of the loop's futures on to the replies that threads hold."""

import asyncio
from collections import deque
from typing import Any

from zabfast._native.cpython_internals.futures import Reply
from zabfast.errors import Stopped


def pass_on(reply: Reply[Any], source: asyncio.Future[Any]) -> None:
    if source.cancelled():
        reply.finish(None, Stopped("it was closed"))
    elif (error := source.exception()) is not None:
        reply.finish(None, error)
    else:
        reply.finish(source.result())


def pass_on_in_order(pairs: deque[tuple[Reply[Any], asyncio.Future[Any]]]) -> None:
    """For sources that finish in order. It takes one callback a frame, in place of one a call."""
    while pairs and pairs[0][1].done():
        pass_on(*pairs.popleft())
    if pairs:
        pairs[0][1].add_done_callback(lambda _: pass_on_in_order(pairs))
