"""What a node takes from the machine. The simulator supplies its own."""

import asyncio
import os
import time
from collections.abc import Callable
from random import Random, SystemRandom
from typing import Protocol

from zabfast._driver.busy_threads import BusyThreads
from zabfast._driver.child import Child, Outcome, run_here
from zabfast._driver.scheduler import LoopScheduler, Scheduler
from zabfast._log import log
from zabfast._native.disk.uring import Uring
from zabfast._native.disk.worker import Worker
from zabfast._native.platform import Doorbell
from zabfast._storage.files import Directory, DiskDirectory
from zabfast._tcp.sockets import RealSockets, Sockets
from zabfast._threading import Thread, start_thread

_STALL_SECONDS = 5
_FIRST_CHILD_SECONDS = 60


class Trace(Protocol):
    def __call__(self, event: str, subject: object = None) -> None: ...


class Host(Protocol):
    random: Random
    keeps_machines: bool
    """Whether what a `DurableMachine` stores is still there at the node's next start."""

    @property
    def sockets(self) -> Sockets: ...

    @property
    def scheduler(self) -> Scheduler: ...

    @property
    def trace(self) -> Trace | None:
        """Told of a step just before the node takes it. Tests watch a node through this."""

    def problem(self) -> str | None:
        """What in this process slows the node down, if anything does."""

    def wall(self) -> float: ...
    def open_directory(self, path: str | os.PathLike[str]) -> Directory: ...
    def start_worker(self, on_progress: Callable[[Worker], None], *, logs: bool = False) -> Worker:
        """One that `logs` gets an io_uring, where there is one."""

    def run_apart(
        self, job: Callable[[], bytes], then: Callable[[Outcome, float], None]
    ) -> Callable[[], None]:
        """Run `job` on a frozen copy of this process. Gives a way to cancel it."""

    async def stop_workers(self, then: Callable[[], None]) -> None:
        """Call `then`, on any thread, once no worker can touch a file any more.

        This waits for that, unless the disk has stalled.
        """


def _open_uring() -> Uring | None:
    try:
        return Uring()
    except OSError as error:  # a kernel before 6.1, or a container that forbids it
        log.debug("a thread will write all of the log (%s)", error)
        return None


class RealHost:
    keeps_machines, trace = True, None
    wall = staticmethod(time.time)

    def __init__(self) -> None:
        self.random: Random = SystemRandom()
        self.sockets: Sockets = RealSockets()
        self._workers: list[tuple[Worker, Thread, Doorbell]] = []
        self._children: list[Child] = []
        self._child_seconds = _FIRST_CHILD_SECONDS
        self._busy_threads: BusyThreads | None = None  # watched while there are workers

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    @property
    def scheduler(self) -> Scheduler:
        return LoopScheduler()

    def problem(self) -> str | None:
        return self._busy_threads.problem if self._busy_threads else None

    def open_directory(self, path: str | os.PathLike[str]) -> Directory:
        return DiskDirectory(path)

    def start_worker(self, on_progress: Callable[[Worker], None], *, logs: bool = False) -> Worker:
        worker, doorbell = Worker(_open_uring() if logs else None), Doorbell()

        def on_ring() -> None:
            doorbell.clear()
            on_progress(worker)

        self.loop.add_reader(doorbell.fd, on_ring)
        if worker.uring:
            self.loop.add_reader(worker.uring.fd, on_progress, worker)
        thread = start_thread("zabfast-disk", lambda: worker.serve(doorbell))
        self._workers.append((worker, thread, doorbell))
        self._busy_threads = self._busy_threads or BusyThreads(self.scheduler)
        return worker

    def run_apart(
        self, job: Callable[[], bytes], then: Callable[[Outcome, float], None]
    ) -> Callable[[], None]:
        def on_outcome(outcome: Outcome, cost: float) -> None:
            if isinstance(outcome, TimeoutError):  # it may be stuck, or the state may be vast
                self._child_seconds *= 2
            then(outcome, cost)

        try:
            child = Child(job, on_outcome, self._child_seconds)
        except OSError as error:  # a pause is better than a log that grows for ever
            log.warning("cannot fork (%s), so the node pauses to encode its state", error)
            then(*run_here(job, time.thread_time))
            return lambda: None
        self._children = [*(each for each in self._children if each.is_running), child]
        return child.cancel

    async def stop_workers(self, then: Callable[[], None]) -> None:
        for child in self._children:
            child.cancel()
        if self._busy_threads:
            self._busy_threads.close()
        for worker, _, doorbell in self._workers:
            worker.stop()
            self.loop.remove_reader(doorbell.fd)
            if worker.uring:
                self.loop.remove_reader(worker.uring.fd)
        workers, self._workers = self._workers, []

        def finish() -> None:
            for worker, thread, doorbell in workers:
                if worker.uring:
                    worker.uring.close()
                while thread.is_alive():
                    time.sleep(0.1)
                doorbell.close()
            then()

        deadline = time.monotonic() + _STALL_SECONDS
        # Polled, since no executor can be used while the interpreter is shutting down.
        while any(thread.is_alive() or worker.is_writing() for worker, thread, _ in workers):
            if time.monotonic() > deadline:
                log.warning("the disk has stalled: its directory stays locked until it answers")
                start_thread("zabfast-release", finish)
                return
            await asyncio.sleep(0.001)
        finish()
        while any(child.is_running for child in self._children):
            await asyncio.sleep(0.001)
