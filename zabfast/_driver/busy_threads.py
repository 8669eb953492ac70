"""Notices when the program's other threads keep a node waiting for the GIL, and shortens the wait.

A loop gives up the GIL whenever it waits for I/O, several times for each write. A thread that runs
Python code then keeps it for a whole switch interval, 5 ms by default, and several take turns.
So for as long as that goes on, the interval is made shorter, unless the program has set its own.
"""

import math
import os
import sys
import time
from collections import deque

from zabfast._driver.scheduler import Scheduler
from zabfast._native.cpython_internals.futures import time_to_regain_gil

_DEFAULT_INTERVAL, _SHORT_INTERVAL = 0.005, 0.00025
_PERIOD = 0.1
_QUIET_PERIOD = 0.5  # while other threads are idle: waking up is most of an idle node's work
_SAMPLES = 10
_BEGINS_AT, _ENDS_AT = 3, 1  # long waits among those samples
_IDLE_SHARE = 0.05  # of a core: when other threads use less, the loop is spared the measurement

_suffering: set["BusyThreads"] = set()  # the interval is the whole process's


class BusyThreads:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._waits: deque[float] = deque(maxlen=_SAMPLES)  # short ones count as 0
        self._others_cpu = _others_cpu()
        self._sample_in(_PERIOD)

    @property
    def problem(self) -> str | None:
        if self not in _suffering:
            return None
        wait = sum(self._waits) / len(self._waits)
        return (
            f"busy threads in this process keep the node waiting {wait * 1e3:.1f} ms"
            " at a time for the GIL, which slows its writes, and every node's while it leads:"
            " move their work to another process"
        )

    def close(self) -> None:
        self._timer.cancel()
        self._recover()

    def _sample_in(self, period: float) -> None:
        self._timer = self._scheduler.call_later(period, self._sample, period)

    def _sample(self, period: float) -> None:
        before, self._others_cpu = self._others_cpu, _others_cpu()
        are_busy = self._others_cpu - before > _IDLE_SHARE * period
        self._sample_in(_PERIOD if are_busy or any(self._waits) else _QUIET_PERIOD)
        wait = time_to_regain_gil() if are_busy else 0
        # A thread that gives up the GIL by itself rarely keeps it for a whole interval.
        self._waits.append(wait if wait >= sys.getswitchinterval() else 0)
        long_waits = sum(map(bool, self._waits))
        if long_waits >= _BEGINS_AT:
            _suffering.add(self)
            _change_interval(_DEFAULT_INTERVAL, _SHORT_INTERVAL)
        elif long_waits <= _ENDS_AT:
            self._recover()

    def _recover(self) -> None:
        if self in _suffering:
            _suffering.remove(self)
            if not _suffering:
                _change_interval(_SHORT_INTERVAL, _DEFAULT_INTERVAL)


def _others_cpu() -> float:
    return time.process_time() - time.thread_time()


def _change_interval(old: float, new: float) -> None:
    if math.isclose(sys.getswitchinterval(), old):
        sys.setswitchinterval(new)


def _after_fork() -> None:
    for each in list(_suffering):  # the child has neither the threads nor the nodes
        each._recover()


os.register_at_fork(after_in_child=_after_fork)
