"""Tasks that each serve one socket which is not a client's connection."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from zabfast.zookeeper.connection.service import Service


class SocketTasks:
    def __init__(self, service: Service, most: int, what: str) -> None:
        self._service, self._most, self._what = service, most, what
        self._running: set[asyncio.Task[None]] = set()

    def has_room(self) -> bool:
        """Logs a refusal."""
        if len(self._running) < self._most:
            return True
        self._service.refusals.note("limit", f"refusing a connection: {self._most} {self._what}")
        return False

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.remove)
        return task

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
