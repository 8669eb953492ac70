"""Two small tools for waiting that cost nothing while nobody waits."""

import asyncio
import math
from collections.abc import Callable


class Signal:
    """Wakes everyone who is waiting at the time."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def next(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        waiter.add_done_callback(self._forget)
        return waiter

    def notify(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, {}
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def _forget(self, waiter: asyncio.Future[None]) -> None:
        self._waiters.pop(waiter, None)


class Alarm:
    """One timer for many deadlines. `expire(now)` deals with the due ones and returns the next."""

    def __init__(self, clock: Callable[[], float], expire: Callable[[float], float]) -> None:
        self._clock, self._expire = clock, expire
        self._loop = asyncio.get_running_loop()
        self._deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, deadline: float) -> None:
        if deadline < self._deadline:
            self.cancel()
            self._deadline = deadline
            # Never sooner than a millisecond, so that a stream of deadlines shares its scans.
            self._timer = self._loop.call_later(max(deadline - self._clock(), 0.001), self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._deadline, self._timer = math.inf, None

    def _ring(self) -> None:
        self.cancel()
        self.watch(self._expire(self._clock()))
