"""Feeds committed frames, and snapshots, to the state machine."""

from collections.abc import Callable
from contextlib import closing

from zabfast._driver.backlog import Backlog
from zabfast._driver.client_work import ClientWork
from zabfast._driver.events import Events
from zabfast._driver.hosted import Hosted, HostedDurable
from zabfast._driver.session import OwnSession
from zabfast._driver.snapshotter import Snapshotter
from zabfast._identity import Fault
from zabfast._native.histogram import Histogram
from zabfast._native.wire.frame import CLIENT_ORIGIN, DATA, ROLL, Frame
from zabfast._native.wire.zxid import show
from zabfast._storage.reader import READ_BYTES
from zabfast._storage.snapshot import SnapshotReader, SnapshotWriter
from zabfast._storage.store import Store
from zabfast.errors import ConfigError

_SLICE_SECONDS = 0.005


class Applier:
    """`pulse` keeps up the heartbeat during long work."""

    def __init__(
        self,
        machine: Hosted | None,
        store: Store,
        backlog: Backlog,
        session: OwnSession,
        snapshotter: Snapshotter,
        clients: ClientWork,
        events: Events,
        pulse: Callable[[], None],
    ) -> None:
        self._machine, self._store, self._backlog, self._session = machine, store, backlog, session
        self._snapshotter, self._clients = snapshotter, clients
        self._clock, self._trace, self._pulse = events.monotonic, events.trace, pulse
        self._frames: list[Frame] = []  # the next is last
        self._reader = store.reader()
        self.on_engine_entry: Callable[[Frame], None] = lambda frame: None
        self.on_restored: Callable[[], None] = lambda: None
        self.batch_entries = Histogram()
        self.restored = 0
        self.reading = False  # it waits for the disk, and can do nothing until that answers

    def start(self) -> int:
        """Load the snapshot. Gives how far the machine's own storage shows the log committed."""
        if self._machine and self._machine.covered > self._store.tail.zxid:
            self._refuse_data(self._machine.covered)  # before a snapshot can overwrite it
        if self._store.snapshot_zxid:
            self._restore()
        else:
            self.follow_founders()
        covered, store = self._machine.covered if self._machine else 0, self._store
        if covered <= store.applied.zxid:
            return 0
        holder = store.read(covered - 1, store.tail.zxid, 1) if covered <= store.tail.zxid else []
        if holder and holder[0].first <= covered:
            return holder[0].last
        self._refuse_data(covered)
        return 0

    def _refuse_data(self, covered: int) -> None:
        if self._store.identity.fault is not Fault.DAMAGED:  # whose log comes back from a leader
            raise ConfigError(
                f"the machine's data has applied entry {show(covered)}, which is not in this node's"
                " log: it belongs with another directory. Move it aside, or bring that one back"
            )

    def run(self, applied: int, through: int) -> int:
        """Apply towards `through`, but only for a moment: the loop has a protocol to run.

        Gives how far it has come.
        """
        store = self._store
        if applied < store.snapshot_zxid:
            self._restore()
            applied = store.snapshot_zxid
        elif not applied:
            self.follow_founders()
        if not self._frames and applied >= store.ring.base:
            self._frames = store.ring.read(applied, through, READ_BYTES)[::-1]
        elif not self._frames and not self.reading and applied < through:
            self.reading = True
            self._reader.frames(applied, through, self._on_read)
        deadline = self._clock() + _SLICE_SECONDS if len(self._frames) > 1 else 0
        while self._frames:
            frame = self._frames.pop()
            self._apply(frame)
            applied = frame.last
            if self._frames and self._clock() > deadline:
                break
        return applied

    def follow_founders(self) -> None:
        if self._machine:
            self._machine.begin(self._store.applied)

    def replace_state(self, snapshot: SnapshotWriter, reader: SnapshotReader) -> None:
        """Give the machine a peer's state, from no later than the entry that was applied last.

        The local log then brings it back to that entry, all in one event. So the log, the applied
        zxid and the waiting calls are untouched, and no reader sees an earlier state.
        """
        machine, store = self._machine, self._store
        assert machine is not None
        self._snapshotter.abandon()
        with closing(reader):  # which frees a descriptor for the log
            summary = store.summary_in(reader.header)
            machine.restore(summary, reader.stream(self._pulse))
        while summary.zxid < store.applied.zxid:
            for frame in store.read(summary.zxid, store.applied.zxid):
                summary.record(frame)
                if frame.kind == DATA:
                    machine.run(frame, None)
                else:
                    machine.follow(summary, frame)
                self._pulse()
        if isinstance(machine, HostedDurable):
            snapshot.discard()
        else:
            store.keep_snapshot(snapshot)

    def _restore(self) -> None:
        self._snapshotter.abandon()
        self._frames.clear()
        with closing(self._store.open_snapshot()) as reader:
            if reader.header.stateless != (self._machine is None):
                used = "without" if reader.header.stateless else "with"
                raise ConfigError(f"this cluster runs {used} a state machine; so must this node")
            if self._machine:
                self._load(self._machine, reader)
            self.restored += reader.header.flushed is None
            self._store.applied = summary = self._store.summary_in(reader.header)
        self._session.skip_to(summary)
        self._clients.on_change(afresh=True)
        self._snapshotter.on_restored()
        self.on_restored()

    def _load(self, machine: Hosted, reader: SnapshotReader) -> None:
        summary, flushed = self._store.summary_in(reader.header), reader.header.flushed
        if flushed is None:
            machine.restore(summary, reader.stream(self._pulse))
        elif not isinstance(machine, HostedDurable):
            raise ConfigError("this node's state is kept by a DurableMachine: give it that machine")
        elif machine.covered < flushed:
            raise ConfigError(
                f"the machine's data ends at entry {show(machine.covered)}, but it had made entry"
                f" {show(flushed)} durable. Bring that data back, or move it and the directory"
                " aside so that the node starts blank"
            )
        else:
            machine.resume(summary)

    def _on_read(self, frames: list[Frame]) -> None:
        self.reading = False
        if frames and frames[0].previous == self._store.applied.zxid:
            self._frames = frames[::-1]

    def _apply(self, frame: Frame) -> None:
        self._trace("apply", frame)
        calls, is_data = self._backlog.calls_of(frame), frame.kind == DATA
        if calls is None and frame.origin == CLIENT_ORIGIN:
            self._clients.apply(frame, self._store.applied.clients)
        elif self._machine and is_data:
            self._machine.run(frame, calls)
        elif calls is not None:
            calls.answer(frame, range(frame.first, frame.last + 1))
        self._store.applied.record(frame)
        if calls is not None:
            self._backlog.release()
        if is_data:
            self.batch_entries.observe(frame.count)
        else:
            if self._machine:
                self._machine.follow(self._store.applied, frame)
            self._session.follow(self._store.applied)
            if frame.kind == ROLL:
                self._clients.on_roll(frame)
            self.on_engine_entry(frame)
        self._snapshotter.on_applied(frame)
