"""Reading the log and the snapshot off the loop, so that a cold or stalled disk stops no heartbeat.

The log may be compacted or truncated while a read is under way. The read can then fail, or find
anything, so its outcome is judged back on the loop.
"""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import Frame
from zabfast._storage.snapshot import SnapshotHeader, SnapshotReader
from zabfast._summary import LogSummary
from zabfast.errors import DataDamaged, OutOfDescriptors

READ_BYTES = 1 << 19

T = TypeVar("T")


class Source(Protocol):
    truncations: int
    request_export: Callable[[Callable[[], None]], None]
    keepers: dict["Reader", Callable[[], int]]

    @property
    def base(self) -> int: ...
    def plan_read(self, after: int, through: int, budget: int) -> Callable[[], list[Frame]]: ...
    @property
    def whole_snapshot(self) -> str | None: ...
    def open_snapshot(self, name: str) -> SnapshotReader: ...
    def forgive(self, after: int, error: DataDamaged) -> bool: ...
    def summary_in(self, snapshot: SnapshotHeader) -> LogSummary: ...


class Reader:
    """Each `then` runs on the loop, unless the reader has been closed.

    Damage halts the node, unless it is to entries that the snapshot covers.
    """

    def __init__(
        self, source: Source, worker: Worker, keep_after: Callable[[], int] | None
    ) -> None:
        self._source, self._worker = source, worker
        self._snapshots: list[SnapshotReader] = []  # the worker's alone
        self._blocks: Iterator[bytearray] = iter(())
        self._closed = False
        self.snapshot_size = 0
        if keep_after:
            source.keepers[self] = keep_after

    def frames(
        self,
        after: int,
        through: int,
        then: Callable[[list[Frame]], None],
        budget: int = READ_BYTES,
    ) -> None:
        """The next frames that end in (after, through], or none if they left the log meanwhile."""
        source, truncations = self._source, self._source.truncations
        self._run(
            source.plan_read(after, through, budget),
            then,
            is_stale=lambda: after < source.base or source.truncations != truncations,
            if_stale=lambda: then([]),
            forgive=lambda error: source.forgive(after, error),
        )

    def open_snapshot(self, then: Callable[[LogSummary, bool], None]) -> None:
        """Gives its summary, and whether it is stateless. Once open, it stays readable."""
        source, name = self._source, self._source.whole_snapshot
        if name is None:
            if not self._closed:
                source.request_export(lambda: self.open_snapshot(then))
            return

        def job() -> SnapshotReader:
            self._snapshots.append(source.open_snapshot(name))
            return self._snapshots[-1]

        def opened(snapshot: SnapshotReader) -> None:
            self._blocks, self.snapshot_size = iter(snapshot), snapshot.size
            then(source.summary_in(snapshot.header), snapshot.header.stateless)

        self._run(
            job, opened, lambda: source.whole_snapshot != name, lambda: self.open_snapshot(then)
        )

    def next_block(self, then: Callable[[bytes], None]) -> None:
        """Of the open snapshot. An empty one is the end."""

        def job() -> bytes:
            block = bytes(next(self._blocks, b""))
            if not block:
                self._close_files()
            return block

        self._run(job, then, lambda: False, lambda: None)

    def stop_keeping(self) -> None:
        """It will read no more of the log."""
        self._source.keepers.pop(self, None)

    def close(self) -> None:
        self._closed = True
        self.stop_keeping()
        if self._snapshots or not self._worker.idle:
            self._worker.run(self._close_files)

    def _close_files(self) -> None:
        while self._snapshots:
            self._snapshots.pop().close()

    def _run(
        self,
        job: Callable[[], T],
        then: Callable[[T], None],
        is_stale: Callable[[], bool],
        if_stale: Callable[[], None],
        forgive: Callable[[DataDamaged], bool] = lambda error: False,
    ) -> None:
        results: list[T] = []
        errors: list[Exception] = []

        def attempt() -> None:
            try:
                results.append(job())
            except OutOfDescriptors:
                raise  # for the worker to try again
            except (DataDamaged, OSError) as error:
                errors.append(error)

        def judge() -> None:
            if self._closed:
                return
            if is_stale():
                if_stale()
            elif not errors:
                then(results[0])
            elif isinstance(errors[0], DataDamaged) and forgive(errors[0]):
                if_stale()
            else:
                raise errors[0]

        self._worker.run(attempt, judge)
