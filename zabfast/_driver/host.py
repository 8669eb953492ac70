"""What a node takes from the machine. The simulator supplies its own."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from random import Random, SystemRandom
from typing import Protocol

from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import Frame
from zabfast._storage.files import Directory, DiskDirectory


class Host(Protocol):
    random: Random

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """For the node's sockets and timers."""

    def on_apply(self, frame: Frame) -> None:
        """Told of each frame just before it is applied."""

    def monotonic(self) -> float: ...
    def wall(self) -> float: ...
    def open_directory(self, path: str | os.PathLike[str]) -> Directory: ...
    def start_worker(self, on_progress: Callable[[Worker], None]) -> Worker: ...
    async def stop_workers(self) -> None:
        """Returns when no worker can touch a file any more."""


class RealHost:
    # uvloop's own clock stands still during a turn, and counts whole milliseconds.
    monotonic = staticmethod(time.monotonic)
    wall = staticmethod(time.time)

    def __init__(self) -> None:
        self.random: Random = SystemRandom()
        self._workers: list[tuple[Worker, threading.Thread, int]] = []

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def on_apply(self, frame: Frame) -> None:
        pass

    def open_directory(self, path: str | os.PathLike[str]) -> Directory:
        return DiskDirectory(path)

    def start_worker(self, on_progress: Callable[[Worker], None]) -> Worker:
        worker, eventfd = Worker(), os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

        def on_signal() -> None:
            os.eventfd_read(eventfd)
            on_progress(worker)

        self.loop.add_reader(eventfd, on_signal)
        thread = threading.Thread(None, worker.serve, "zabfast-disk", (eventfd,), daemon=True)
        thread.start()
        self._workers.append((worker, thread, eventfd))
        return worker

    async def stop_workers(self) -> None:
        for worker, _, eventfd in self._workers:
            worker.stop()
            self.loop.remove_reader(eventfd)
        while self._workers:
            _, thread, eventfd = self._workers.pop()
            # Polled, since no executor can be used while the interpreter is shutting down.
            while thread.is_alive():
                await asyncio.sleep(0.001)
            os.close(eventfd)
