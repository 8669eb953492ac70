"""Replicas of the engine, a process each."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from support.child import Child, environment, free_ports, tail
from support.namespaces import address_in, inside, switched

import zabfast
from rig import jobs, processes
from rig.figures import Figures, Invalid, percentiles, require
from rig.machines import Setup
from rig.proxy import delaying
from rig.replica import PATIENCE

_WARMUP_SECONDS = 0.25
_LEAST_LAPS = 3
_LEAST_SHARE = 0.75  # of the time asked for, that a round must last
# Until it has had this many entries, a new log grows into fresh files and fresh memory. After
# that it overwrites its old files, as it does for the rest of its life.
_NEW_LOG_ENTRIES = 3_000_000
_MOST_WARMUP_SECONDS = 10


@dataclass
class Cluster:
    """Entering starts the replicas, whose ids count from 1, and waits until all are in step."""

    root: Path
    setup: Setup = field(default_factory=Setup)
    voters: int = 3
    observers: int = 0
    delay: float = 0
    """Seconds that every packet between replicas is held, each way."""
    apart: bool = False
    """Each replica has a network namespace of its own, and not a port on loopback."""
    folders: dict[int, Path] = field(default_factory=dict)
    """The data directories that are not under `root`."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Arguments of `Config`."""

    def __enter__(self) -> Self:
        self._running: dict[int, tuple[Child, Connection]] = {}
        self.ids = range(1, self.voters + self.observers + 1)
        with contextlib.ExitStack() as stack:
            self._ports = self._advertised = free_ports(len(self.ids))
            if self.delay:
                self._advertised = stack.enter_context(delaying(self._ports, self.delay))
            if self.apart:
                stack.enter_context(switched(self.ids))
            stack.push(self._stop_all)
            for id in self.ids:
                self._spawn(id)
            for id in self.ids:
                self._reply(id)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def start(self, id: int) -> float:
        """Restart a replica. Gives the seconds from `node.start()` until it is up to date."""
        self._spawn(id)
        return self._reply(id)

    def address(self, id: int) -> str:
        return f"127.0.0.1:{self._advertised[id - 1]}"

    def pid(self, id: int) -> int:
        return processes.innermost(self._running[id][0].pid)

    def kill(self, id: int) -> None:
        if self._running[id][0].poll() is None:
            os.kill(self.pid(id), signal.SIGKILL)
        self.reap(id)

    def reap(self, id: int) -> None:
        process, control = self._running[id]
        process.wait(PATIENCE)
        control.close()
        del self._running[id]

    def run(self, id: int, job: Callable[..., Any], **options: Any) -> Any:
        """What `job(node, **options)` gives in that replica's process."""
        self._running[id][1].send(partial(job, **options))
        return self._reply(id)

    def roles(self) -> list[int]:
        """The ids of the running replicas: the leader's, then the others' in order."""
        leader = self.run(min(self._running), jobs.status).leader
        return sorted(self._running, key=lambda id: (id != leader, id))

    def settle(self, ids: Collection[int] = ()) -> int:
        """Wait until the replicas (by default, all) hold one state. Gives its count of entries."""
        ids = ids or self._running
        for id in ids:
            self._running[id][1].send(jobs.tally)
        tallies = {self._reply(id) for id in ids}
        require(len(tallies) == 1, f"the replicas' states differ: {tallies}")
        return tallies.pop()[0]

    def complete(
        self, id: int, load: Callable[..., Any], laps: int, counted: Collection[int] = ()
    ) -> Figures:
        """Run a load on one replica. The clock stops once all (or all `counted`) applied it."""
        before = self.settle(counted)
        busy_before, ticks_before = processes.machine_ticks()
        done: jobs.Done = self.run(id, load, laps=laps)
        busy, ticks = processes.machine_ticks()
        applied = self.settle(counted) - before
        seconds = time.monotonic() - done.began
        if self.setup.machine:
            require(applied == done.entries, f"{applied} entries applied of {done.entries}")
        rate = (done.entries or done.calls) / seconds
        share = (busy - busy_before) / max(1, ticks - ticks_before)
        figures = {"per_s": rate, "elapsed_s": seconds, "busy_percent": 100 * share}
        return figures | percentiles(done.latencies, (50, 99, 99.9))

    def sustain(
        self, id: int, load: Callable[..., Any], seconds: float, counted: Collection[int] = ()
    ) -> Figures:
        """`complete` for about `seconds`. The rounds that find how many laps are the warm-up."""
        laps = _LEAST_LAPS
        while (last := self.complete(id, load, laps, counted))["elapsed_s"] < _WARMUP_SECONDS:
            laps = round(laps * min(8, 1.3 * _WARMUP_SECONDS / last["elapsed_s"]))
        if self.setup.machine and last["per_s"] * _MOST_WARMUP_SECONDS > _NEW_LOG_ENTRIES:
            while 0 < self.settle(counted) < _NEW_LOG_ENTRIES:
                last = self.complete(id, load, laps, counted)
        while True:  # a short round misleads, if the load costs much to start and to end
            laps = max(_LEAST_LAPS, round(laps * seconds / last["elapsed_s"]))
            last = self.complete(id, load, laps, counted)
            if last["elapsed_s"] > _LEAST_SHARE * seconds:
                return last

    def _config(self, id: int) -> zabfast.Config:
        members = [(id, self.address(id)) for id in self.ids]
        if self.apart:
            members = [(id, address_in(id)) for id in self.ids]
        return zabfast.Config(
            id,
            self.folders.get(id, self.root / str(id)),
            dict(members[: self.voters]),
            observers=dict(members[self.voters :]),
            listen=None if self.apart else f"127.0.0.1:{self._ports[id - 1]}",
            **self.settings,
        )

    def _spawn(self, id: int) -> None:
        ours, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-P", "-m", "rig.replica", str(theirs.fileno())]
        with theirs:
            process = Child(
                [*(inside(id) if self.apart else ()), *processes.prefix(id), *command],
                self.root / f"{id}.log",
                env=environment(Path(__file__).parents[1]),
                pass_fds=[theirs.fileno()],
            )
        self._running[id] = process, ours
        ours.send((self._config(id), self.setup))

    def _reply(self, id: int) -> Any:
        control = self._running[id][1]
        with contextlib.suppress(EOFError, ConnectionError):
            if control.poll(PATIENCE):
                return control.recv()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._running[id][0].wait(2)  # for its traceback
        log = self.root / f"{id}.log"
        raise Invalid(f"replica {id} gave no answer. Its log ends:\n{tail(log)}")

    def _stop_all(self, error_type: type | None, *_: object) -> None:
        """A clean exit lets a profiler write its output."""
        try:
            for id in [] if error_type else list(self._running):
                self._running[id][1].send(None)
                self.reap(id)
        finally:
            for id in list(self._running):
                self.kill(id)
