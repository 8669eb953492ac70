"""Feeds committed frames, and snapshots, to the state machine."""

import inspect
from collections import deque
from collections.abc import Callable
from contextlib import closing

from zabfast._driver.backlog import Backlog
from zabfast._driver.host import Host
from zabfast._driver.session import OwnSession
from zabfast._driver.snapshotter import Snapshotter
from zabfast._native.callers.calls import ApplyLoop, Calls
from zabfast._native.histogram import Histogram
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import DATA, Frame
from zabfast._native.wire.zxid import show
from zabfast._storage.store import Store
from zabfast.errors import ConfigError, Stopped
from zabfast.machine import StateMachine

_SLICE_SECONDS = 0.005


def check_machine(machine: object) -> None:
    if not isinstance(machine, StateMachine):
        raise ConfigError(f"the machine must be an instance of StateMachine, not {machine!r}")
    name = type(machine).__name__
    if not _defines(machine, "apply") and not applies_batches(machine):
        raise ConfigError(f"{name} must define apply or apply_batch")
    if type(machine.machine_version) is not int or not 0 <= machine.machine_version < 2**63:
        raise ConfigError(
            f"{name}.machine_version must be an integer from 0 up, not {machine.machine_version!r}"
        )
    for method in ("apply", "apply_batch", "snapshot", "restore"):
        function = getattr(machine, method)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"{name}.{method} must be a plain function, not async")
        if inspect.isgeneratorfunction(function):
            raise ConfigError(
                f"{name}.{method} must not be a generator function, whose body runs too late."
                " For a snapshot, freeze the state first and return an iterator over that"
            )


def applies_batches(machine: StateMachine) -> bool:
    return _defines(machine, "apply_batch")


def _defines(machine: StateMachine, method: str) -> bool:
    return getattr(type(machine), method) is not getattr(StateMachine, method)


def activate(machine: StateMachine, version: int, time: int) -> None:
    machine.time = time / 1e6
    if version > machine.active_version:
        _runnable(machine, version)
        try:
            machine.activate_version(version)
        except Exception as error:
            raise Stopped(f"activate_version({version}) raised {error!r}") from error
        machine.active_version = version


def _runnable(machine: StateMachine, version: int) -> int:
    if version > machine.machine_version:
        raise Stopped(
            f"the cluster runs version {version} of {type(machine).__name__}, and this code has"
            f" version {machine.machine_version}: upgrade it"
        )
    return version


class Applier:
    """`pulse` keeps up the heartbeat during long work."""

    def __init__(
        self,
        machine: StateMachine | None,
        store: Store,
        backlog: Backlog,
        session: OwnSession,
        host: Host,
        pulse: Callable[[], None],
    ) -> None:
        self._machine, self._store, self._backlog, self._session = machine, store, backlog, session
        self._clock, self._trace, self._pulse = host.scheduler.time, host.trace, pulse
        self._frames: deque[Frame] = deque()
        self._reader = store.reader()
        self._loop = None
        if machine is not None and not applies_batches(machine):
            self._loop = ApplyLoop(machine.apply, self._is_fatal, pulse)
        self.snapshotter = Snapshotter(machine, store, self._clock)
        self.batch_entries = Histogram()
        self.restored = 0
        self.reading = False  # it waits for the disk, and can do nothing until that answers

    def run(self, through: int) -> None:
        """Apply towards `through`, but only for a moment: the loop has a protocol to run."""
        store, frames = self._store, self._frames
        if store.applied.zxid < store.snapshot_zxid:
            self.restore()
        elif not store.applied.zxid:
            self.follow_founders()
        if not frames and store.applied.zxid >= store.cached_after:
            frames.extend(store.read(store.applied.zxid, through))
        elif not frames and not self.reading and store.applied.zxid < through:
            self.reading = True
            self._reader.frames(store.applied.zxid, through, self._on_read)
        deadline = self._clock() + _SLICE_SECONDS
        while frames:
            self._apply(frames.popleft())
            if frames and self._clock() > deadline:
                return

    def follow_founders(self) -> None:
        """Before any entry, a machine is at the version that its cluster was founded with."""
        if self._machine is not None:
            self._machine.active_version = _runnable(
                self._machine, self._store.applied.membership.version
            )

    def restore(self) -> None:
        self.snapshotter.abandon()
        self._frames.clear()
        with closing(self._store.plan_open_snapshot()()) as reader:
            if reader.header.stateless != (self._machine is None):
                used = "without" if reader.header.stateless else "with"
                raise ConfigError(f"this cluster runs {used} a state machine; so must this node")
            summary = self._store.summary_in(reader.header)
            if self._machine is not None:
                self._machine.time = summary.time / 1e6
                self._machine.active_version = _runnable(self._machine, summary.membership.version)
                try:
                    self._machine.restore(reader.stream(self._pulse))
                except Exception as error:
                    raise Stopped(f"restore() raised {error!r}") from error
        self._store.applied = summary
        self._session.skip_to(summary)
        self.restored += 1

    def _on_read(self, frames: list[Frame]) -> None:
        self.reading = False
        if frames and frames[0].previous == self._store.applied.zxid:
            self._frames.extend(frames)

    def _apply(self, frame: Frame) -> None:
        self._trace("apply", frame)
        calls, is_data = self._backlog.calls_of(frame), frame.kind == DATA
        if self._machine is not None and is_data:
            try:
                self._run_machine(self._machine, frame, calls)
            except Exception as error:
                where = f"{show(frame.first)} to {show(frame.last)}"
                raise Stopped(f"applying entries {where} raised {error!r}") from error
        elif calls is not None:
            calls.answer(frame, range(frame.first, frame.last + 1))
        self._store.applied.record(frame)
        if calls is not None:
            self._backlog.release()
        if is_data:
            self.batch_entries.observe(frame.count)
        else:
            if self._machine is not None:
                activate(self._machine, self._store.applied.membership.version, frame.time)
            self._session.follow(self._store.applied)
        self.snapshotter.on_applied(frame)

    def _run_machine(self, machine: StateMachine, frame: Frame, calls: Calls | None) -> None:
        machine.time = frame.time / 1e6
        if self._loop:
            self._loop.run(frame, calls)
            return
        results = machine.apply_batch(Batch(frame, calls is not None))
        if results is not None and len(results) != frame.count:
            raise ValueError(f"apply_batch gave {len(results)} results for {frame.count} entries")
        if calls is not None:
            calls.answer(frame, results)

    def _is_fatal(self, error: Exception) -> bool:
        """Whether the error might not repeat on other replicas, which would then differ."""
        assert self._machine is not None
        if isinstance(error, OSError) and error.errno is not None:
            return True
        return isinstance(error, (MemoryError, RecursionError, *self._machine.fatal))
