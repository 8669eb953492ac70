"""Replicated time: what a leader stamps on entries, in microseconds since 1970.

It runs on a monotonic clock, so it never falls or stands still, whatever a wall clock does. It is
steered towards the time that a majority of the voters' wall clocks have reached, so no one clock
can move it. Every node carries its leader's time along, and goes on from there if it comes to lead.

Each reading of another node's clock is late by its journey. So every error is towards the past,
and makes nothing end early.
"""

from collections import deque
from collections.abc import Iterable

from zabfast._native.broadcast.quorum import majority
from zabfast._protocol.messages import Notification
from zabfast._protocol.ports import Driver, Log

SECOND = 1_000_000

_MAX_SLEW = 0.0005  # as NTP's: more than any sound clock drifts
_SLEW_SECONDS = 10  # in which a small error is made up
_LEAP = SECOND // 2  # further behind than this, it would take too long to catch up by slewing
_LEAP_AFTER_SECONDS = 60  # a wrong clock that is put right sooner leaves no trace


class Clock:
    def __init__(self, id: int, log: Log, driver: Driver) -> None:
        self._id, self._log = id, log
        self._monotonic, self._wall = driver.monotonic, driver.wall_microseconds
        self._base, self._since, self._rate = log.tail.time, self._monotonic(), float(SECOND)
        self._offsets: dict[int, deque[int]] = {}  # of each peer's wall clock from our monotonic
        self._behind_since: float | None = None
        self.is_set = False
        """In this run it has had the time from a leader, or from a majority."""

    def now(self) -> int:
        at = self._monotonic()
        return self._base + int((at - self._since) * self._rate)

    def skew(self, id: int) -> int | None:
        """How far that node's wall clock is ahead of replicated time."""
        is_known = self.is_set and (id == self._id or id in self._offsets)
        return self._wall_of(id) - self.now() if is_known else None

    def hear(self, id: int, news: Notification, *, is_leader: bool) -> None:
        if news.wall:
            offset = news.wall - int(self._monotonic() * SECOND)
            self._offsets.setdefault(id, deque(maxlen=2)).append(offset)
        if is_leader and news.established and news.time:
            self._behind_since = None
            self._steer(news.time, leap=True)
        elif not self.is_set and news.time > self.now():
            # The log's last entry may be old, and this node may be about to lead.
            self._base, self._since = news.time, self._monotonic()

    def forget(self, id: int) -> None:
        self._offsets.pop(id, None)

    def lead(self, heard: Iterable[int]) -> None:
        """Called as an epoch is established, and then at each tick of it."""
        voters = self._log.tail.membership.voters
        walls = sorted(map(self._wall_of, voters.keys() & {*heard, self._id}), reverse=True)
        needed, at = majority(len(voters)), self._monotonic()
        agreed = walls[needed - 1] if len(walls) >= needed else self.now()
        if agreed - self.now() <= _LEAP:
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = at
        lasts = self._behind_since is not None and at - self._behind_since >= _LEAP_AFTER_SECONDS
        # Only wall clocks can tell for how long the whole cluster was down.
        self._steer(agreed, leap=lasts or not self.is_set)

    def _steer(self, target: int, *, leap: bool) -> None:
        at = self._monotonic()
        now = self._base + int((at - self._since) * self._rate)
        self._base, self._since = max(now, self._log.tail.time, target if leap else 0), at
        slew = (target - self._base) / (_SLEW_SECONDS * SECOND)
        self._rate = SECOND * (1 + min(max(slew, -_MAX_SLEW), _MAX_SLEW))
        self.is_set = True

    def _wall_of(self, id: int) -> int:
        if id not in self._offsets:  # this node, or one of release 0.1, which does not tell
            return self._wall()
        return max(self._offsets[id]) + int(self._monotonic() * SECOND)
