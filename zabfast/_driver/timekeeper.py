"""The leader's part in timers: it logs an alarm entry when one is due.

The entry names no timer. Each replica runs those that the entry's time has reached, so an alarm
too many does nothing, and a new leader needs to know nothing of what the last one did.
"""

import math
from collections.abc import Callable

import msgspec

from zabfast._driver.events import Events
from zabfast._driver.scheduler import Alarm, Scheduler
from zabfast._native.wire.frame import ALARM
from zabfast._protocol.clock import SECOND
from zabfast._protocol.context import Context
from zabfast._protocol.reign import Reign
from zabfast._replicated.agenda import Agenda
from zabfast._summary import encode_entry

_FURTHEST_SECONDS = 60.0  # a later timer is left to a later tick


class _Alarm(msgspec.Struct):
    """The payload of an alarm entry, whose time is all that matters."""


class Timekeeper:
    """`reign` gives this node's, while it leads and has room to write."""

    def __init__(
        self,
        agenda: Agenda,
        context: Context,
        events: Events,
        scheduler: Scheduler,
        reign: Callable[[], Reign | None],
    ) -> None:
        self._agenda, self._log, self._now = agenda, context.log, context.clock.now
        self._events, self._clock, self._reign = events, scheduler.time, reign
        self._alarm = Alarm(scheduler, self._ring)
        self._logged: tuple[Reign | None, int] = None, 0  # the latest alarm entry
        agenda.on_sooner = self.review
        self.stop = self._alarm.cancel

    def review(self) -> None:
        """Called at each tick and change of role, and when the agenda has changed."""
        if (seconds := self._seconds_left()) < _FURTHEST_SECONDS:
            self._alarm.watch(self._clock() + seconds)

    def _seconds_left(self) -> float:
        due = self._agenda.next_due
        if due == math.inf or not (reign := self._reign()):
            return math.inf
        if self._logged[0] is reign and self._logged[1] > self._log.applied.zxid:
            return math.inf  # it will be reviewed when that entry is applied
        return (due - self._now()) / SECOND

    def _ring(self, now: float) -> float:
        if self._seconds_left() <= 0:
            self._events.handle(self._log_alarm)
        else:
            self.review()
        return math.inf

    def _log_alarm(self) -> None:
        if reign := self._reign():
            reign.broadcast.propose(encode_entry(ALARM, _Alarm()))
            self._logged = reign, self._log.tail.zxid
