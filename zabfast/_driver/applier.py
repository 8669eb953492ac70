"""Feeds committed frames, and snapshots, to the state machine."""

import inspect
from collections import deque
from collections.abc import Callable
from contextlib import closing

from zabfast._driver.backlog import Backlog
from zabfast._driver.host import Host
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


class Applier:
    def __init__(
        self,
        machine: StateMachine | None,
        store: Store,
        backlog: Backlog,
        host: Host,
        pulse: Callable[[], None],
    ) -> None:
        self._machine, self._store, self._backlog = machine, store, backlog
        self._clock, self._on_apply, self._pulse = host.monotonic, host.on_apply, pulse
        self._frames: deque[Frame] = deque()
        self._loop = None
        if machine is not None and not applies_batches(machine):
            self._loop = ApplyLoop(machine.apply, self._is_fatal, pulse)
        self.snapshotter = Snapshotter(machine, store, host.monotonic)
        self.batch_entries = Histogram()
        self.restored = 0

    def run(self, through: int) -> None:
        """Apply towards `through`, but only for a moment: the loop has a protocol to run."""
        store, frames = self._store, self._frames
        if store.applied.zxid < store.snapshot_zxid:
            self.restore()
        if not frames:
            frames.extend(store.read(store.applied.zxid, through))
        deadline = self._clock() + _SLICE_SECONDS
        while frames:
            self._apply(frames.popleft())
            if frames and self._clock() > deadline:
                return

    def restore(self) -> None:
        self.snapshotter.abandon()
        self._frames.clear()
        with closing(self._store.open_snapshot()) as reader:
            if reader.header.stateless != (self._machine is None):
                used = "without" if reader.header.stateless else "with"
                raise ConfigError(f"this cluster runs {used} a state machine; so must this node")
            if self._machine is not None:
                self._machine.time = reader.header.ledger.time / 1e6
                try:
                    self._machine.restore(reader.stream(self._pulse))
                except Exception as error:
                    raise Stopped(f"restore() raised {error!r}") from error
        self._store.applied = reader.header.ledger
        self._backlog.skip(reader.header.ledger)
        self.restored += 1

    def _apply(self, frame: Frame) -> None:
        self._on_apply(frame)
        calls = self._backlog.calls_of(frame)
        if self._machine is not None and frame.kind == DATA:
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
        self.batch_entries.observe(frame.count)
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
