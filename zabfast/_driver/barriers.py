"""This node's `sync()` calls. One question to the leader at a time serves all that preceded it."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from itertools import chain

from zabfast._driver.waiting import Alarm
from zabfast._native.callers.calls import Calls
from zabfast._native.callers.gate import Gate
from zabfast._protocol.messages import Barrier, Passed
from zabfast.errors import NotCommitted, OutcomeUnknown

MAX_WAITING = 1 << 18


class Barriers(Gate):
    """The calls of one loop turn form a group, which is gathered, then asked about, then passed."""

    def __init__(
        self,
        timeout: float,
        clock: Callable[[], float],
        applied: Callable[[], int],
        diagnose: Callable[[], str],
    ) -> None:
        super().__init__(asyncio.get_running_loop(), MAX_WAITING, timeout)
        self._clock, self._applied, self._diagnose = clock, applied, diagnose
        self._alarm = Alarm(clock, self._expire)
        self._submit: Callable[[Barrier], None] | None = None
        self._number = 0
        self._gathered: list[Calls] = []
        self._asked: list[Calls] = []
        self._passed: deque[tuple[int, Calls]] = deque()  # each waits for its zxid to be applied

    def flush(self) -> None:
        self.flush_due = False
        if self.calls:
            self._alarm.watch(self.calls.start_clocks(self._clock()))
            self._gathered.append(self.take_calls())
            self._ask()

    def overflow(self) -> Exception:
        return NotCommitted(f"{MAX_WAITING:,} sync() calls are waiting; {self._diagnose()}")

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
            self.held -= len(calls)

    def forget_abandoned(self) -> None:
        """Without a quorum nothing is answered, so cancelled and expired calls would pile up."""
        self.held -= sum(len(calls) for calls in self._gathered)
        self._gathered = [calls for calls in self._gathered if not calls.abandoned()]
        self.held += sum(len(calls) for calls in self._gathered)

    def stop(self, reason: str) -> None:
        self.shut(reason)
        self._submit = None
        self.flush()
        self._fail(math.inf, reason)
        self._alarm.cancel()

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
