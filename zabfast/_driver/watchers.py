"""Queries that wait on this replica for a result, and when each is run again.

A query that names its topics is run again only when a command notifies one of them, so it costs
nothing meanwhile. Any other may depend on anything, and is run after every change. Those take
turns, and while writes keep coming they get only a small share of the loop's time.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from zabfast._driver.hosted import HostedReplicated
from zabfast._driver.scheduler import Scheduler
from zabfast._replicated import writer
from zabfast._replicated.faults import Unfit
from zabfast.errors import Stopped

UNTIL_TRUE: Any = None
FIRST: Any = b""  # the mark of no result

_SLICE_SECONDS = 0.001
_BUSY_SHARE = 0.05
_QUIET_SECONDS = 1.0  # with no entry for this long, it looks anyway: a query may read the time

Outcome = tuple[Any, object]
"""A result and its mark, by which to wait for the next."""


class _Watcher:
    __slots__ = "future", "last", "run", "topics"

    def __init__(self, run: Callable[[float], Any], last: object) -> None:
        self.run, self.last = run, last
        self.future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.topics: list[Hashable] = []


class Watchers:
    """`next_progress` gives a future for the next applied entry, or the next tick."""

    def __init__(
        self,
        machine: HostedReplicated,
        scheduler: Scheduler,
        next_progress: Callable[[], asyncio.Future[None]],
        now: Callable[[], float],
    ) -> None:
        self._machine, self._keeper, self._scheduler = machine, machine.keeper, scheduler
        self._next_progress, self._now = next_progress, now
        self._by_topic: dict[Hashable, dict[_Watcher, None]] = {}
        self._notified: dict[_Watcher, None] = {}
        self._general: OrderedDict[_Watcher, None] = OrderedDict()  # the least lately run first
        self._owed = 0  # how many of those have yet to see the latest change
        self._changed_at, self._swept = 0, scheduler.time()
        self._credit, self._credited = _SLICE_SECONDS, scheduler.time()
        self._is_following = False
        self.clients_hold = 0  # bytes
        self._keeper.on_notify, machine.on_replaced = self._notify, self._notify_all

    def wait(self, run: Callable[[float], Any], last: object) -> asyncio.Future[Outcome]:
        """For a result whose mark is not `last`, or for a true one. Cancel it to stop waiting."""
        watcher = _Watcher(run, last)
        if not self._general:
            self._changed_at = self._machine.changed_at
        self._look(watcher)
        if not watcher.future.done():
            watcher.future.add_done_callback(lambda _: self._forget(watcher))
        return watcher.future

    def stop(self, error: Stopped) -> None:
        for watcher in self._all():
            if not watcher.future.done():
                watcher.future.set_exception(Stopped(*error.args))

    def _all(self) -> list[_Watcher]:
        return [*self._general, *(it for each in self._by_topic.values() for it in each)]

    def _look(self, watcher: _Watcher) -> None:
        """Answer it, or file it under what its query depends on now."""
        self._forget(watcher)
        if watcher.future.done():
            return
        topics = self._keeper.topics = []
        try:
            result = watcher.run(self._now())
            mark = UNTIL_TRUE if watcher.last is UNTIL_TRUE else self._mark(result)
            is_news = bool(result) if mark is UNTIL_TRUE else _differ(mark, watcher.last)
        except StopIteration:  # which no future can hold
            watcher.future.set_exception(RuntimeError("the query raised StopIteration"))
        except Exception as error:
            watcher.future.set_exception(error)
        else:
            if is_news:
                watcher.future.set_result((result, mark))
            else:
                self._file(watcher, topics)
        finally:
            self._keeper.topics = None

    def _mark(self, result: object) -> object:
        """A digest is the same on every replica, so a client can take it to another."""
        try:
            return writer.digesting(self._keeper.schema.classes).digest("", result)
        except Unfit:
            return (result,)

    def _file(self, watcher: _Watcher, topics: list[Hashable]) -> None:
        watcher.topics = topics
        for topic in topics:
            self._by_topic.setdefault(topic, {})[watcher] = None
        if not topics:
            self._general[watcher] = None
            if not self._is_following:
                self._is_following = True
                self._next_progress().add_done_callback(self._sweep)

    def _forget(self, watcher: _Watcher) -> None:
        self._general.pop(watcher, None)
        topics, watcher.topics = watcher.topics, []
        for topic in topics:
            if others := self._by_topic.get(topic):
                others.pop(watcher, None)
                if not others:
                    del self._by_topic[topic]

    # Those with topics. They run in the loop's next turn, as a frame may be half applied now.

    def _notify(self, topic: Hashable) -> None:
        if watchers := self._by_topic.get(topic):
            self._run_soon(watchers)

    def _notify_all(self) -> None:
        if watchers := self._all():
            self._run_soon(dict.fromkeys(watchers))

    def _run_soon(self, watchers: dict[_Watcher, None]) -> None:
        if not self._notified:
            self._scheduler.call_soon(self._run_notified)
        self._notified |= watchers

    def _run_notified(self) -> None:
        notified, self._notified = self._notified, {}
        deadline = self._scheduler.time() + 5 * _SLICE_SECONDS
        for watcher in (rest := iter(notified)):
            self._look(watcher)
            if self._scheduler.time() > deadline:
                self._run_soon(dict.fromkeys(rest))

    # The others

    def _sweep(self, _: object = None) -> None:
        clock, general = self._scheduler.time, self._general
        began, is_busy = clock(), self._changed_at != self._machine.changed_at
        if is_busy or (not self._owed and began > self._swept + _QUIET_SECONDS):
            self._changed_at, self._swept, self._owed = (
                self._machine.changed_at,
                began,
                len(general),
            )
        while self._owed and general and clock() < began + _SLICE_SECONDS:
            self._owed -= 1
            self._look(next(iter(general)))
        ended = clock()
        earned = (ended - self._credited) * _BUSY_SHARE
        self._credit = min(self._credit + earned, _SLICE_SECONDS) - (ended - began) * is_busy
        self._credited = ended
        if not general:
            self._is_following, self._owed = False, 0
        elif self._credit < 0:
            self._scheduler.call_later(-self._credit / _BUSY_SHARE, self._sweep)
        elif self._owed:
            self._scheduler.call_soon(self._sweep)
        else:
            self._next_progress().add_done_callback(self._sweep)


def _differ(mark: object, last: object) -> bool:
    with suppress(Exception):  # such as from an array, inside a class that no annotation names
        return bool(mark != last)
    return True
