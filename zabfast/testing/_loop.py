"""An event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import heapq
import math
from collections.abc import Callable
from itertools import count

_MAX_TURNS_AT_ONE_TIME = 1_000_000


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._turns = 0  # since time last passed
        self._selector = self  # the base class waits by calling its selector's `select`

    def time(self) -> float:
        return self.now

    def after(self, delay: float, event: Callable[[], None]) -> None:
        """Schedule simulated I/O. Unlike a timer it cannot be cancelled, and it costs far less."""
        heapq.heappush(self._events, (self.now + delay, next(self._order), event))

    def select(self, timeout: float | None) -> list[object]:
        self._turns = self._turns + 1 if timeout == 0 else 0
        if self._turns == _MAX_TURNS_AT_ONE_TIME:
            raise RuntimeError("simulated time cannot pass: a task or a callback never waits")
        deadline = self.now + (math.inf if timeout is None else timeout)
        if self._events and self._events[0][0] <= deadline:
            self.now, _, event = heapq.heappop(self._events)
            event()
        elif timeout is None:
            raise RuntimeError("the simulation waits for real I/O or a thread, which it cannot do")
        else:
            self.now = deadline
        return []

    def _process_events(self, events: list[object]) -> None:
        pass

    def _write_to_self(self) -> None:
        pass
