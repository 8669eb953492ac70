"""When a node's work runs. The simulator supplies a scheduler that it can pause."""

import asyncio
import math
import operator
import time
from collections.abc import Callable
from typing import Any, Protocol

Callback = Callable[..., Any]


class Scheduler(Protocol):
    def time(self) -> float: ...
    def run(self, callback: Callable[[], None], /) -> None:
        """At once, unless it is paused."""

    def call_soon(self, run: Callback, /, *args: Any) -> asyncio.Handle: ...
    def call_later(self, delay: float, run: Callback, /, *args: Any) -> asyncio.Handle: ...


class LoopScheduler:
    """The running loop with a finer clock: uvloop's own counts whole milliseconds."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.time, self.call_soon, self.call_later = time.monotonic, loop.call_soon, loop.call_later
        self.run: Callable[[Callable[[], None]], None] = operator.call


class Alarm:
    """One timer for many deadlines. `expire(now)` deals with the due ones and returns the next."""

    def __init__(self, scheduler: Scheduler, expire: Callable[[float], float]) -> None:
        self._scheduler, self._expire = scheduler, expire
        self._deadline = math.inf
        self._timer: asyncio.Handle | None = None

    def watch(self, deadline: float) -> None:
        if deadline < self._deadline:
            self.cancel()
            self._deadline = deadline
            # At least a millisecond, so that deadlines that are close together share one `expire`.
            delay = max(deadline - self._scheduler.time(), 0.001)
            self._timer = self._scheduler.call_later(delay, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._deadline, self._timer = math.inf, None

    def _ring(self) -> None:
        self.cancel()
        self.watch(self._expire(self._scheduler.time()))
