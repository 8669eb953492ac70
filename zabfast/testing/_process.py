"""One run of one simulated node: the `Host` that it is given."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from zabfast._driver.child import Outcome, run_here
from zabfast._native.disk.worker import Worker
from zabfast.testing._disk import Disk, SimulatedDirectory
from zabfast.testing._network import Network, SimulatedSockets
from zabfast.testing._uring import SimulatedUring

EPOCH_SECONDS = 1_800_000_000  # where the simulated wall clock starts
MAX_SKEW_SECONDS = 2


def address_of(id: int) -> str:
    return f"node-{id}:1"


class Process:
    keeps_machines = False  # a machine's own files are not on the simulated disk

    def __init__(
        self, id: int, network: Network, disk: Disk, trace: Callable[[str, Any], None]
    ) -> None:
        self.id, self.random = id, Random(network.random.random())
        self.alive = self.powered = True
        self.paused_until = 0.0
        self.max_disk_delay = 0.002
        self._trace = trace
        self._network, self._loop, self._disk = network, network.loop, disk
        self.directory = SimulatedDirectory(disk, f"node-{id}")
        self._skew = self.random.uniform(0, MAX_SKEW_SECONDS)
        self.sockets = SimulatedSockets(network, self)
        self.workers: list[Worker] = []
        self._deferred: list[Callable[[], None]] = []

    def run(self, callback: Callable[[], None]) -> None:
        if self.alive and self._loop.now < self.paused_until:
            if not self._deferred:
                self._loop.call_at(self.paused_until + 1e-6, self._resume)
            self._deferred.append(callback)
        elif self.alive:
            callback()

    def die(self) -> None:
        self.alive = False
        self.directory.close()
        self.sockets.close()
        for socket in list(self._network.sockets):
            if socket.process is self:
                socket.close()

    def _resume(self) -> None:
        deferred, self._deferred = self._deferred, []
        for callback in deferred:
            self.run(callback)

    # The Host

    @property
    def scheduler(self) -> "Process":
        return self

    def trace(self, event: str, subject: object = None) -> None:
        if self.alive:
            self._trace(event, subject)

    def problem(self) -> None:
        return None

    def wall(self) -> float:
        return EPOCH_SECONDS + self._skew + self._disk.clock_error + self._loop.now

    def open_directory(self, path: str | os.PathLike[str]) -> SimulatedDirectory:
        return self.directory

    def start_worker(self, on_progress: Callable[[Worker], None], *, logs: bool = False) -> Worker:
        scheduled = False

        def schedule() -> None:
            nonlocal scheduled
            if not scheduled:
                scheduled = True
                self._after(self.disk_delay(), step)

        def step() -> None:
            nonlocal scheduled
            if self._loop.now < self._disk.stalled_until:
                self._after(min(self._disk.stalled_until - self._loop.now + 1e-6, 0.25), step)
            else:
                scheduled = False
                if uring:
                    uring.step()
                worker.step()
                self._after(self.disk_delay() / 4, partial(on_progress, worker))

        has_uring = logs and self.random.random() < 0.7
        uring = SimulatedUring(self.random, schedule) if has_uring else None
        worker = Worker(uring)
        worker.on_submit = schedule
        self.workers.append(worker)
        return worker

    def run_apart(
        self, job: Callable[[], bytes], then: Callable[[Outcome, float], None]
    ) -> Callable[[], None]:
        # Not the timer's own `cancel`, which a pause could put the callback beyond.
        waiting = [partial(then, *run_here(job, self.time))]
        self._after(self.random.random() ** 3, lambda: waiting.pop()() if waiting else None)
        return waiting.clear

    async def stop_workers(self, then: Callable[[], None]) -> None:
        for worker in self.workers:
            worker.stop()
        then()

    def _after(self, delay: float, callback: Callable[[], None]) -> None:
        self._loop.after(delay, partial(self.run, callback))

    def disk_delay(self) -> float:
        return self.max_disk_delay * (0.05 + self.random.random() ** 3)

    # The Scheduler

    def time(self) -> float:
        return self._loop.now

    def call_soon(self, callback: Callable[..., None], *args: Any) -> asyncio.Handle:
        return self._loop.call_soon(self.run, partial(callback, *args))

    def call_later(self, delay: float, callback: Callable[..., None], *args: Any) -> asyncio.Handle:
        return self._loop.call_later(delay, self.run, partial(callback, *args))
