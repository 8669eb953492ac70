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

    async def reap_containers(self) -> NoReturn:
        service = self._service
        while True:
            await asyncio.sleep(service.config.container_check_ms / 1000)
            for path in service.state.reapable(service.node.now()):
                service.outbox.add(entries.reap(path))

    def expire_sessions(self) -> None:
        now = time.monotonic()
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
