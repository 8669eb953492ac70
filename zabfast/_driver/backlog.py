"""This node's writes, from the call until they are applied here.

A frame is numbered when it is first sent. From then on it is sent to every new leader, in order
and even after its callers have given up, until it is applied. Leaders drop repeats, so it commits
exactly once.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from zabfast._driver.waiting import Alarm
from zabfast._native.callers.calls import Calls
from zabfast._native.callers.intake import Intake
from zabfast._native.histogram import Histogram
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA, TRIM, Frame
from zabfast._summary import LogSummary
from zabfast.config import Config
from zabfast.errors import NotCommitted, OutcomeUnknown, ResultLost

_PIPELINE_FRAMES = 4  # with this many under way, small calls gather until one returns
_MIN_CALLS_PER_FRAME = 64


class _Unsent(msgspec.Struct):
    draft: Draft
    calls: Calls
    cost: int
    kind: int


class _Sent(msgspec.Struct):
    frame: Frame
    calls: Calls
    cost: int
    time: float


class Backlog(Intake):
    def __init__(
        self,
        config: Config,
        incarnation: int,
        clock: Callable[[], float],
        diagnose: Callable[[], str],
    ) -> None:
        super().__init__(asyncio.get_running_loop(), config.backlog_bytes, config.call_timeout)
        self.calls_per_frame = _MIN_CALLS_PER_FRAME
        self.latency = Histogram()
        self._origin, self._incarnation = config.id, incarnation
        self._clock, self._diagnose = clock, diagnose
        self._alarm = Alarm(clock, self._expire)
        self._submit: Callable[[Frame], None] | None = None
        self._unsent: deque[_Unsent] = deque()
        self._sent: deque[_Sent] = deque()
        self._sent_calls = 0
        self._callers = 0  # `_sent_calls` as of the latest send, since several answers may follow
        self._sequence = 0

    def trim(self, zxid: int, timeout: float | None) -> asyncio.Future[Any]:
        self.seal()
        future = self.propose(zxid.to_bytes(8, "little"), timeout)
        self.seal(TRIM)
        return future

    def connect(self, submit: Callable[[Frame], None] | None) -> None:
        """Send to a new leader from now on, or to none."""
        self._submit = submit
        if submit:
            for sent in self._sent:
                submit(sent.frame)
            self._send()

    def flush(self) -> None:
        self.flush_due = False
        if len(self._sent) < _PIPELINE_FRAMES or not self._submit:
            self.seal()
        else:
            self._alarm.watch(self.calls.start_clocks(self._clock()))

    def seal(self, kind: int = DATA) -> None:
        if self.calls:
            unsent = _Unsent(*self.take(), kind)
            self._unsent.append(unsent)
            self._alarm.watch(unsent.calls.start_clocks(self._clock()))
            self._send()

    def overflow(self) -> Exception:
        return NotCommitted(
            f"the backlog is full ({self.held:,} bytes, backlog_bytes={self.limit:,}):"
            f" await node.writable() first; {self._diagnose()}"
        )

    def calls_of(self, frame: Frame) -> Calls | None:
        """The calls that wait on a committed frame, if this run of this node made it."""
        if frame.incarnation != self._incarnation or frame.origin != self._origin:
            return None
        if frame.sequence != self._sent[0].frame.sequence:
            raise RuntimeError(f"frame {frame.sequence} of this node committed out of order")
        return self._sent[0].calls

    def release(self) -> None:
        """The oldest frame's calls have been answered."""
        # Callers who wait for each result would otherwise move as one frame, and the CPU and the
        # disk would take turns to idle. Half of them to a frame keeps both busy.
        self.calls_per_frame = max(_MIN_CALLS_PER_FRAME, (self._callers + 1) // 2)
        sent = self._sent.popleft()
        self.held -= sent.cost
        self._sent_calls -= len(sent.calls)
        self.latency.observe(int((self._clock() - sent.time) * 1e6))
        if self.calls and not self.flush_due:
            self.flush()

    def skip(self, snapshot: LogSummary) -> None:
        """Answer the calls that a snapshot has swallowed."""
        last = snapshot.last_sequence(self._origin, self._incarnation)
        while self._sent and self._sent[0].frame.sequence <= last:
            reason = "the write committed, but this node caught up by snapshot"
            self._sent[0].calls.expire(math.inf, ResultLost, reason)
            self.release()

    def disown(self, reason: str) -> None:
        """Refuse new calls, and send nothing more."""
        self.shut(reason)
        self._submit = None

    def stop(self, reason: str) -> None:
        self.disown(reason)
        self.seal()
        for sent in self._sent:
            sent.calls.expire(math.inf, OutcomeUnknown, f"the write may yet commit; {reason}")
        for unsent in self._unsent:
            unsent.calls.expire(math.inf, NotCommitted, f"the write was never sent; {reason}")
        self._sent.clear()
        self._unsent.clear()
        self._alarm.cancel()
        self.held = 0

    def _send(self) -> None:
        while self._unsent and self._submit:
            draft, calls, cost, kind = msgspec.structs.astuple(self._unsent.popleft())
            self._sequence += 1
            frame = draft.seal(kind, self._origin, self._incarnation, self._sequence)
            self._sent.append(_Sent(frame, calls, cost, self._clock()))
            self._callers = self._sent_calls = self._sent_calls + len(calls)
            self._submit(frame)

    def _expire(self, now: float) -> float:
        self.seal()
        problem, soonest = self._diagnose(), math.inf
        waiting, self._unsent = self._unsent, deque()
        for unsent in waiting:
            if unsent.calls.overdue(now):
                unsent.calls.expire(now, NotCommitted, f"the write was never sent; {problem}")
                self.held -= unsent.cost
            else:
                self._unsent.append(unsent)
        reason = f"timed out, and the write may yet commit; {problem}"
        for calls in [each.calls for each in self._sent] + [each.calls for each in self._unsent]:
            soonest = min(soonest, calls.expire(now, OutcomeUnknown, reason))
        return soonest
