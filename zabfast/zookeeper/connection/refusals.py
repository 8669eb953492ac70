"""The log of what the server turns away. No client can make it write more than a trickle."""

from collections import Counter, defaultdict

from zabfast._log import server_log as log
from zabfast._tcp.throttle import ThrottledLog


class Refusals:
    """The reasons are limit, tls, malformed, handshake, auth, request, quota and slow."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        # One for each reason, so that a flood of one kind hides no other.
        self._logs: defaultdict[str, ThrottledLog] = defaultdict(lambda: ThrottledLog(log))

    def note(self, reason: str, message: str) -> None:
        self.counts[reason] += 1
        self._logs[reason].write(message[:500])
