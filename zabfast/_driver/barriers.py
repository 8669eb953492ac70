"""This node's `sync()` calls. One question to the leader at a time serves all that preceded it."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from itertools import chain

from zabfast._driver.waiting import Alarm
from zabfast._native.calls import Calls
from zabfast._protocol.messages import Barrier, Passed
from zabfast.errors import NotCommitted, OutcomeUnknown

MAX_WAITING = 1 << 18


class Barriers:
    """The calls of one loop turn form a group, which is gathered, then asked about, then passed."""

    def __init__(
        self,
        timeout: float,
        clock: Callable[[], float],
        applied: Callable[[], int],
        diagnose: Callable[[], str],
    ) -> None:
        self._timeout, self._clock = timeout, clock
        self._applied, self._diagnose = applied, diagnose
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._alarm = Alarm(clock, self._expire)
        self._submit: Callable[[Barrier], None] | None = None
        self._number = 0
        self._waiting = 0
        self._open: Calls | None = None
        self._gathered: list[Calls] = []
        self._asked: list[Calls] = []
        self._passed: deque[tuple[int, Calls]] = deque()  # each waits for its zxid to be applied

    def add(self, timeout: float | None) -> asyncio.Future[int]:
        if threading.get_ident() != self._thread:
            raise RuntimeError("a Node belongs to its loop's thread; threads use BlockingNode")
        if timeout is None:
            timeout = self._timeout
        elif not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout}")
        if self._waiting >= MAX_WAITING:
            raise NotCommitted(f"{MAX_WAITING:,} sync() calls are waiting; {self._diagnose()}")
        if self._open is None:
            self._open = Calls(self._loop)
            self._loop.call_soon(self._gather)
        self._waiting += 1
        return self._open.add(timeout)

    def connect(self, submit: Callable[[Barrier], None] | None) -> None:
        self._submit = submit
        self._gathered, self._asked = self._asked + self._gathered, []
        self._ask()

    def on_reply(self, reply: Passed) -> None:
        if reply.number == self._number:
            self._passed.extend((reply.zxid, calls) for calls in self._asked)
            self._asked = []
            self.on_applied()
            self._ask()

    def on_applied(self) -> None:
        while self._passed and self._passed[0][0] <= self._applied():
            calls = self._passed.popleft()[1]
            calls.answer_all(self._applied())
            self._waiting -= len(calls)

    def forget_abandoned(self) -> None:
        """Without a quorum nothing is answered, so cancelled and expired calls would pile up."""
        self._waiting -= sum(len(calls) for calls in self._gathered)
        self._gathered = [calls for calls in self._gathered if not calls.abandoned()]
        self._waiting += sum(len(calls) for calls in self._gathered)

    def stop(self, reason: str) -> None:
        self._submit = None
        self._gather()
        self._fail(math.inf, reason)
        self._alarm.cancel()

    def _gather(self) -> None:
        if self._open is not None:
            self._alarm.watch(self._open.start_clocks(self._clock()))
            self._gathered.append(self._open)
            self._open = None
            self._ask()

    def _ask(self) -> None:
        # A call never joins a question already asked: the answer could predate the call.
        if self._gathered and not self._asked and self._submit:
            self._asked, self._gathered = self._gathered, []
            self._number += 1
            self._submit(Barrier(self._number))

    def _expire(self, now: float) -> float:
        return self._fail(now, f"sync() timed out; {self._diagnose()}")

    def _fail(self, now: float, reason: str) -> float:
        groups = chain(self._gathered, self._asked, (calls for _, calls in self._passed))
        return min(
            (calls.expire(now, OutcomeUnknown, reason) for calls in groups), default=math.inf
        )
