"""This node's `sync()` calls. One question to the leader at a time serves all that preceded it."""

import math
from collections import deque
from collections.abc import Callable
from itertools import chain

from zabfast._driver.scheduler import Alarm, Scheduler
from zabfast._native.callers.calls import Calls
from zabfast._native.callers.gate import Gate
from zabfast._protocol.messages import Barrier, Passed
from zabfast.errors import NotCommitted, OutcomeUnknown, Stopped

MAX_WAITING = 1 << 18


class Barriers:
    """The calls of one loop turn form a group, which is gathered, then asked about, then passed."""

    def __init__(
        self,
        scheduler: Scheduler,
        timeout: float,
        applied: Callable[[], int],
        diagnose: Callable[[], str],
    ) -> None:
        self._gate = Gate(scheduler, MAX_WAITING, timeout, self._flush, self._overflow)
        self.wait, self.shut = self._gate.wait, self._gate.shut
        self._clock, self._applied, self._diagnose = scheduler.time, applied, diagnose
        self._alarm = Alarm(scheduler, self._expire)
        self._submit: Callable[[Barrier], None] | None = None
        self._number = 0
        self._gathered: list[Calls] = []
        self._asked: list[Calls] = []
        self._passed: deque[tuple[int, Calls]] = deque()  # each waits for its zxid to be applied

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
            self._gate.held -= len(calls)

    def forget_abandoned(self) -> None:
        """Without a quorum nothing is answered, so cancelled and expired calls would pile up."""
        self._gate.held -= sum(len(calls) for calls in self._gathered)
        self._gathered = [calls for calls in self._gathered if not calls.abandoned()]
        self._gate.held += sum(len(calls) for calls in self._gathered)

    def stop(self, error: Stopped) -> None:
        self.shut(error)
        self._submit = None
        self._flush()
        self._fail(math.inf, str(error), error.__cause__)
        self._alarm.cancel()

    def _flush(self) -> None:
        if self._gate.calls:
            self._alarm.watch(self._gate.calls.start_clocks(self._clock()))
            self._gathered.append(self._gate.take_calls())
            self._ask()

    def _overflow(self) -> Exception:
        return NotCommitted(f"{MAX_WAITING:,} sync() calls are waiting; {self._diagnose()}")

    def _ask(self) -> None:
        # A call never joins a question already asked: the answer could predate the call.
        if self._gathered and not self._asked and self._submit:
            self._asked, self._gathered = self._gathered, []
            self._number += 1
            self._submit(Barrier(self._number))

    def _expire(self, now: float) -> float:
        return self._fail(now, f"sync() timed out; {self._diagnose()}")

    def _fail(self, now: float, reason: str, cause: BaseException | None = None) -> float:
        groups = chain(self._gathered, self._asked, (calls for _, calls in self._passed))
        deadlines = [calls.expire(now, OutcomeUnknown, reason, cause) for calls in groups]
        return min(deadlines, default=math.inf)
