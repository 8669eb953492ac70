"""The leader's duties. Each only proposes an entry, which every replica checks as it applies it."""

import asyncio
import time
from typing import NoReturn

from zabfast._log import server_log as log
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.sessions import entries
from zabfast.zookeeper.wire.text import session_text


class LeaderDuties:
    """Lasts one epoch, so a new leader gives every session a fresh timeout."""

    def __init__(self, service: Service, epoch: int) -> None:
        self._service = service
        self._epoch = epoch
        # By session: the zxid of its last touch, and when that runs out (None once proposed).
        self._deadlines: dict[int, tuple[int, float | None]] = {}

    async def run(self, interval: float) -> NoReturn:
        reap_interval = self._service.config.container_check_ms / 1000
        reaped = time.monotonic()
        while True:
            now = time.monotonic()
            self._expire_sessions(now)
            if now - reaped >= reap_interval:
                reaped = now
                for path in self._service.state.reapable(self._service.node.now()):
                    self._service.outbox.add(entries.reap(path))
            await asyncio.sleep(min(interval, reap_interval))

    def _expire_sessions(self, now: float) -> None:
        earlier, self._deadlines = self._deadlines, {}
        for id, session in self._service.state.sessions.items():
            touched, deadline = earlier.get(id, (None, None))
            if touched != session.touched:
                # Counting from now, which is after the touch was applied, errs on the safe side.
                deadline = now + session.timeout / 1000
            elif deadline is not None and deadline <= now:
                log.info("expiring session %s: silent for %d ms", session_text(id), session.timeout)
                self._service.outbox.add(entries.expire(id, session.touched, self._epoch))
                deadline = None
            self._deadlines[id] = session.touched, deadline
