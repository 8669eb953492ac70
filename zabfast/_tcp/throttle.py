"""Log lines that others can cause at will, and so must not be able to fill a disk with."""

import logging
import math
import time
from collections.abc import Callable

from zabfast._log import Log

_WINDOW_SECONDS = 10
_LINES_PER_WINDOW = 20


class ThrottledLog:
    """Writes each distinct line once in a window, and only so many. It counts the rest."""

    def __init__(self, log: Log, clock: Callable[[], float] = time.monotonic) -> None:
        self._log, self._clock = log, clock
        self._window_ends = -math.inf
        self._written: set[str] = set()
        self._left_out = 0

    def write(self, line: str, level: int = logging.WARNING) -> None:
        if not self._log.isEnabledFor(level):
            return
        if (now := self._clock()) >= self._window_ends:
            self._window_ends = now + _WINDOW_SECONDS
            self._written.clear()
        if line in self._written or len(self._written) >= _LINES_PER_WINDOW:
            self._left_out += 1
            return
        self._written.add(line)
        note = f" ({self._left_out} earlier lines were left out)" if self._left_out else ""
        self._left_out = 0
        self._log.log(level, "%s%s", line, note)
