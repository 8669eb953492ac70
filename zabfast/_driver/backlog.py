"""This node's writes, from the call until they are applied here.

A frame is numbered when it is first sent. From then on it is sent to every new leader, in order
and even after its callers have given up, until it is applied. Leaders drop repeats, so it commits
exactly once.

The numbers belong to a session, which is opened for the first write. If the log closes it, no frame
of it can be logged any more, so those that are left are numbered again in the next.
"""

import asyncio
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from zabfast._driver.scheduler import Alarm, Scheduler
from zabfast._native.callers.calls import Calls
from zabfast._native.callers.gate import Gate, Intake
from zabfast._native.histogram import Histogram
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA, TRIM, Frame
from zabfast.errors import NotCommitted, OutcomeUnknown, ResultLost, Stopped

_PIPELINE_FRAMES = 4  # with this many under way, small calls gather until one returns
_MIN_CALLS_PER_FRAME = 64


class _Parcel:
    """A draft with its calls, and the bytes of the gate that they hold."""

    def __init__(self, draft: Draft, calls: Calls, cost: int, kind: int) -> None:
        self.draft, self.calls, self.cost, self.kind = draft, calls, cost, kind
        self.frame: Frame  # once it is sent
        self.sent_at = 0.0


class Backlog:
    """`origin` names the sender of its frames. `limit` is in bytes.

    `is_busy` says whether the node is in the middle of an event.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        origin: int,
        limit: int,
        timeout: float,
        open_session: Callable[[], None],
        diagnose: Callable[[], str],
        is_busy: Callable[[], bool] = lambda: False,
    ) -> None:
        self._gate = Gate(scheduler, limit, timeout, self._flush, self._overflow)
        self._intake = Intake(self._gate, self.end_draft)
        self._intake.calls_per_frame = _MIN_CALLS_PER_FRAME
        # The compiled methods themselves, so that a write runs no Python code.
        self.propose, self.propose_many = self._intake.propose, self._intake.propose_many
        self.has_room = self._gate.has_room
        self.latency = Histogram()
        self.session: int | None = None
        self.most_calls = sys.maxsize  # in one frame
        self._origin, self._open_session, self._opening = origin, open_session, False
        self._clock, self._diagnose, self._is_busy = scheduler.time, diagnose, is_busy
        self._call_soon = scheduler.call_soon
        self._alarm = Alarm(scheduler, self._expire)
        self._submit: Callable[[Frame], None] | None = None
        self._unsent: deque[_Parcel] = deque()
        self._sent: deque[_Parcel] = deque()
        self._sent_calls = 0
        self._callers = 0  # an estimate: the calls that were in flight after the latest send
        self._sequence = 0
        self._holding = self._must_resend = self._is_sending = False

    @property
    def held(self) -> int:
        return self._gate.held

    def propose_apart(
        self, entries: Iterable[Any], timeout: float | None, kind: int = DATA, single: bool = False
    ) -> asyncio.Future[Any]:
        """In a frame of its own, which goes ahead of the draft unless that is ended first."""
        future, (draft, calls, cost) = self._intake.propose_apart(entries, timeout, single)
        self._queue(_Parcel(draft, calls, cost, kind))
        self._send_for_caller()
        return future

    def trim(self, zxid: int, timeout: float | None) -> asyncio.Future[Any]:
        self.end_draft()
        # Writes that wait for a trim may have filled the backlog, so one is let in regardless.
        waived = self._gate.held if self._awaits_trim() else 0
        self._gate.held -= waived
        try:
            return self.propose_apart([zxid.to_bytes(8, "little")], timeout, TRIM)
        finally:
            self._gate.held += waived

    def hold(self, holding: bool) -> None:
        """While the volumes are full, send only trims. Other calls wait, as for a leader."""
        self._holding = holding
        self._put_trims_first()
        self._send()

    def connect(self, submit: Callable[[Frame], None] | None) -> None:
        """Send to a new leader from now on, or to none."""
        self._submit, self._opening, self._must_resend = submit, False, True
        self._send()

    def use_session(self, session: int | None) -> None:
        """Say which session is open now. Frames that the old one logged must be released already.

        With none, one is asked for again: a twin may have closed ours before we saw it open.
        """
        if session == self.session and session:
            return
        self.session, self._sequence = session, 0
        if session:
            for sent in self._sent:
                self._sequence += 1
                sent.frame = sent.frame.renumber(session, self._sequence)
        self.connect(self._submit)

    def calls_of(self, frame: Frame) -> Calls | None:
        """The calls that wait on a committed frame, if this run of this node made it."""
        if frame.session != self.session or frame.origin != self._origin:
            return None
        sent = self._sent[0]
        if frame.sequence != sent.frame.sequence:
            raise RuntimeError(f"frame {frame.sequence} of this node committed out of order")
        return sent.calls

    def calls_numbered(self, sequence: int) -> Calls:
        return self._sent[sequence - self._sent[0].frame.sequence].calls

    def release(self) -> None:
        """The oldest frame's calls have been answered."""
        # If all callers shared one frame, the CPU would idle while the disk wrote it, and the disk
        # while they made the next. With half of them in each frame, both stay busy.
        half = (self._callers + 1) // 2
        self._intake.calls_per_frame = (
            min(half, self.most_calls) if half > _MIN_CALLS_PER_FRAME else _MIN_CALLS_PER_FRAME
        )
        sent = self._sent.popleft()
        self._gate.held -= sent.cost
        self._sent_calls -= len(sent.calls)
        self.latency.observe(int((self._clock() - sent.sent_at) * 1e6))
        if self._gate.calls and not self._gate.flush_due:
            self._flush()

    def skip(self, last: int | None) -> None:
        """Answer the calls of the frames up to `last`, which a snapshot has put out of reach.

        None means that the session ended before the snapshot, which so says nothing of them.
        """
        if last is None:
            self.lose_session(
                "the write may have committed; another process took over this node's id"
            )
            return
        for sent in [sent for sent in self._sent if sent.frame.sequence <= last]:
            reason = "the write committed, but this node caught up by snapshot"
            sent.calls.expire(math.inf, ResultLost, reason)
            self.release()

    def lose_session(self, reason: str) -> None:
        """The session has ended, and nothing says which of its frames were logged."""
        self.session = None  # or `release` could send more under it
        for sent in list(self._sent):
            sent.calls.expire(math.inf, OutcomeUnknown, reason)
            self.release()

    def refuse(self, reason: str) -> None:
        """No session could be opened. Fail the calls that wait for one, none of which is logged."""
        self._queue_draft()
        for waiting in (self._sent, self._unsent):
            while waiting:
                each = waiting.popleft()
                each.calls.expire(math.inf, NotCommitted, reason)
                self._gate.held -= each.cost
        self._sent_calls, self._opening = 0, False

    def continue_after(self, sequence: int) -> None:
        """While it was empty, its session's numbers up to this one were used elsewhere."""
        self._sequence = sequence

    def end_draft(self) -> None:
        """Later calls go into another frame."""
        self._queue_draft()
        self._send_for_caller()

    def disown(self, error: Stopped) -> None:
        """Refuse new calls, and send nothing more."""
        self._gate.shut(error)
        self._submit = None

    def stop(self, error: Stopped) -> None:
        self.disown(error)
        self._queue_draft()
        for sent in self._sent:
            reason = f"the write may yet commit; {error}"
            sent.calls.expire(math.inf, OutcomeUnknown, reason, error.__cause__)
        for unsent in self._unsent:
            reason = f"the write was never sent; {error}"
            unsent.calls.expire(math.inf, NotCommitted, reason, error.__cause__)
        self._sent.clear()
        self._unsent.clear()
        self._alarm.cancel()
        self._gate.held = 0

    def _flush(self) -> None:
        if len(self._sent) < _PIPELINE_FRAMES or not self._submit:
            self._queue_draft()
            self._send()
        else:
            self._alarm.watch(self._gate.calls.start_clocks(self._clock()))

    def _queue_draft(self) -> None:
        if self._gate.calls:
            draft, calls, cost = self._intake.take()
            if calls:  # or a finalizer's call has just filled that draft, and queued it
                self._queue(_Parcel(draft, calls, cost, DATA))

    def _queue(self, unsent: _Parcel) -> None:
        self._unsent.append(unsent)
        self._alarm.watch(unsent.calls.start_clocks(self._clock()))
        if unsent.kind == TRIM:
            self._put_trims_first()

    def _put_trims_first(self) -> None:
        if self._holding:
            self._put_back(sorted(self._take_unsent(), key=lambda each: each.kind == DATA))

    def _take_unsent(self) -> deque[_Parcel]:
        taken, self._unsent = self._unsent, deque()
        return taken

    def _put_back(self, parcels: list[_Parcel]) -> None:
        """Ahead of any that a finalizer has queued meanwhile."""
        self._unsent.extendleft(reversed(parcels))

    def _send_for_caller(self) -> None:
        """At once, unless the call has come in the middle of a step, as a finalizer's can."""
        if not (self._is_sending or self._is_busy()):
            try:
                return self._send()
            except MemoryError:
                pass  # it is queued, so its caller must not take it for refused
        self._call_soon(self._send)

    def _overflow(self) -> Exception:
        return NotCommitted(
            f"the backlog is full ({self.held:,} bytes, backlog_bytes={self._gate.limit:,}):"
            f" await node.writable() first; {self._diagnose()}"
        )

    def _send(self) -> None:
        was_sending, self._is_sending = self._is_sending, True
        try:
            self._send_in_order()
        finally:
            self._is_sending = was_sending

    def _send_in_order(self) -> None:
        if not self.session and self._submit and (self._unsent or self._sent) and not self._opening:
            self._opening = True
            self._open_session()
        if self._must_resend and self._submit and self.session:
            # These may be what filled the volumes. But no later frame can pass them.
            if self._awaits_trim():
                return
            self._must_resend = False
            for sent in self._sent:
                self._offer(sent.frame)
        while self._unsent and self._submit and self.session:
            if self._holding and self._unsent[0].kind == DATA:
                break
            sent = self._unsent[0]  # until it is sealed, which can run out of memory
            sent.frame = sent.draft.seal(sent.kind, self._origin, self.session, self._sequence + 1)
            self._sent.append(sent)
            self._unsent.popleft()
            self._sequence += 1
            sent.sent_at = self._clock()
            self._callers = self._sent_calls = self._sent_calls + len(sent.calls)
            self._offer(sent.frame)

    def _offer(self, frame: Frame) -> None:
        try:
            if self._submit:
                self._submit(frame)
        except BaseException:
            self._must_resend = True  # or no later frame would be its session's next
            raise

    def _awaits_trim(self) -> bool:
        """It is holding, and has no trim yet. An unsent one would be first in the queue."""
        if not self._holding or (self._unsent and self._unsent[0].kind == TRIM):
            return False
        return all(sent.frame.kind == DATA for sent in self._sent)

    def _expire(self, now: float) -> float:
        self._queue_draft()
        self._send()
        problem, soonest, kept = self._diagnose(), math.inf, []
        for unsent in self._take_unsent():
            if unsent.calls.overdue(now):
                unsent.calls.expire(now, NotCommitted, f"the write was never sent; {problem}")
                self._gate.held -= unsent.cost
            else:
                kept.append(unsent)
        self._put_back(kept)
        reason = f"timed out, and the write may yet commit; {problem}"
        for calls in [each.calls for each in (*self._sent, *self._unsent)]:
            soonest = min(soonest, calls.expire(now, OutcomeUnknown, reason))
        return soonest
