"""When and how this node writes snapshots of its own."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from zabfast._native.callers.entries import as_bytes
from zabfast._native.wire.frame import Frame
from zabfast._storage.snapshot import SnapshotWriter
from zabfast._storage.store import Store
from zabfast._summary import LogSummary
from zabfast.errors import Stopped
from zabfast.machine import StateMachine

T = TypeVar("T")

_SLICE_BYTES = 1 << 20
_SLICE_SECONDS = 0.005


class Snapshotter:
    def __init__(self, machine: StateMachine | None, store: Store, clock: Callable[[], float]):
        self._machine, self._store, self._clock = machine, store, clock
        self._bytes_since = 0
        self._writer: SnapshotWriter | None = None
        self._chunks: Iterator[bytes] | None = None
        # With no machine, a snapshot is only a summary. These are the places where a trim can cut.
        self._marks: deque[LogSummary] = deque()
        self.taken = 0

    @property
    def is_writing(self) -> bool:
        return self._writer is not None

    def on_applied(self, frame: Frame) -> None:
        """Called between frames, when the machine's state is exactly the applied summary's."""
        self._bytes_since += frame.size
        store = self._store
        if self._machine is None:
            if self._bytes_since >= store.segment_bytes // 8:
                self._bytes_since = 0
                self._marks.append(store.applied.copy())
            self._trim()
        elif self._bytes_since >= store.snapshot_interval and not self._writer:
            self._bytes_since = 0
            state = _blaming_machine(self._machine.snapshot)
            if isinstance(state, bytes | bytearray | memoryview):
                state = iter([state])
            self._begin(store.applied.copy(), state)

    def abandon(self) -> None:
        """The state is about to be replaced, or the node to stop."""
        if self._writer:
            self._writer.discard()
        self._writer, self._bytes_since = None, 0
        self._marks.clear()
        self._close_chunks()

    def _trim(self) -> None:
        mark = None
        while self._marks and self._marks[0].zxid <= self._store.applied.trimmed:
            if self._writer:
                return
            mark = self._marks.popleft()
        if mark:
            self._begin(mark, iter(()))

    def _begin(self, summary: LogSummary, chunks: object) -> None:
        if not isinstance(chunks, Iterator):
            kind = type(chunks).__name__
            raise Stopped(f"snapshot() must return bytes or an iterator of bytes, not {kind}")
        self._writer = self._store.begin_snapshot(summary, stateless=self._machine is None)
        self._chunks = chunks
        self._write_slice(self._writer)

    def _write_slice(self, writer: SnapshotWriter) -> None:
        if writer is not self._writer:
            return
        if self._chunks is None:
            writer.finish(lambda: self._keep(writer))
        else:
            writer.write(_blaming_machine(self._next_slice), lambda: self._write_slice(writer))

    def _next_slice(self) -> bytes:
        assert self._chunks is not None
        parts, size, deadline = [], 0, self._clock() + _SLICE_SECONDS
        for chunk in self._chunks:
            # Copied unless immutable, since the disk thread reads it later.
            parts.append(as_bytes(chunk))
            size += len(parts[-1])
            if size >= _SLICE_BYTES or self._clock() > deadline:
                break
        else:
            self._close_chunks()
        return b"".join(parts)

    def _keep(self, writer: SnapshotWriter) -> None:
        if writer is self._writer:
            self._writer = None
            self._store.keep_snapshot(writer)
            self.taken += 1
            self._trim()

    def _close_chunks(self) -> None:
        chunks, self._chunks = self._chunks, None
        if close := getattr(chunks, "close", None):
            close()


def _blaming_machine(function: Callable[[], T]) -> T:
    try:
        return function()
    except Exception as error:
        raise Stopped(f"snapshot() raised {error!r}") from error
