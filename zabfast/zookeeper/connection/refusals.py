"""The log of what the server turns away. No client can make it write more than a trickle."""

import logging
import time
from collections import Counter

log = logging.getLogger("zabfast.zookeeper")

_LINES_A_PERIOD = 10  # for each reason
_PERIOD_SECONDS = 10


class Refusals:
    """The reasons are limit, tls, malformed, handshake, auth, request, quota and slow."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._this_period: Counter[str] = Counter()
        self._period_ends = 0.0

    def note(self, reason: str, message: str) -> None:
        self.sweep()
        self.counts[reason] += 1
        self._this_period[reason] += 1
        if self._this_period[reason] <= _LINES_A_PERIOD:
            log.warning("%.500s", message)

    def sweep(self) -> None:
        if time.monotonic() >= self._period_ends:
            for reason, count in self._this_period.items():
                if count > _LINES_A_PERIOD:
                    log.warning("%d more refusals (%s) not shown", count - _LINES_A_PERIOD, reason)
            self._this_period.clear()
            self._period_ends = time.monotonic() + _PERIOD_SECONDS
