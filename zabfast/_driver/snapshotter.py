"""When and how this node writes snapshots of its own, one at a time."""

import enum
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from zabfast._driver.hosted import Hosted, HostedDurable
from zabfast._log import log
from zabfast._native.callers.entries import as_bytes
from zabfast._native.wire.frame import Frame
from zabfast._storage.snapshot import SnapshotWriter
from zabfast._storage.store import Store
from zabfast._summary import LogSummary

_SLICE_BYTES = 1 << 20
_SLICE_SECONDS = 0.005
_RETRY_SECONDS = 10
_EXPORT_SECONDS = 60  # for which a durable machine's snapshot is kept for the next to ask

Callback = Callable[[], None]


class Purpose(enum.Enum):
    COMPACT = enum.auto()
    """To take the place of the log before it."""
    EXPORT = enum.auto()
    """For a peer or a backup, from a machine that keeps its own data."""
    SET_ASIDE = enum.auto()
    """To keep a state that is about to be replaced."""


@dataclass
class _Request:
    purpose: Purpose
    at_least: int
    then: Callback | None = None


@dataclass
class _Job:
    summary: LogSummary
    purpose: Purpose
    changed_at: int = 0  # the last entry that changed the state in it
    is_written: bool = False
    cancel: Callback | None = None  # while the machine encodes its state
    writer: SnapshotWriter | None = None
    chunks: Iterator[bytes] | None = None


class Snapshotter:
    def __init__(
        self,
        id: int,
        machine: Hosted | None,
        store: Store,
        clock: Callable[[], float],
        handle: Callable[..., None],
        on_idle: Callback,
    ) -> None:
        self._id, self._machine, self._store = id, machine, store
        self._clock, self._on_idle = clock, on_idle
        self._durable = machine if isinstance(machine, HostedDurable) else None
        self._bytes_since = 0
        self._requests: list[_Request] = []
        self._job: _Job | None = None
        self._retry_at, self._export_ends = 0.0, math.inf
        # With no machine, a snapshot is only a summary. These are the places where a trim can cut.
        self._marks: deque[LogSummary] = deque()
        self.holds_log = False  # a repair needs all that there is of it
        self.is_disputed: Callable[[], bool] = lambda: False
        """The log is then kept too, or a peer that was away would copy the state and back it."""
        self.needs_proof: Callable[[int], bool] = lambda changed_at: False
        """Whether a snapshot of that state must wait for a checkpoint, to replace the log."""
        self.problem: str | None = None
        self.taken = 0
        store.request_export = lambda then: handle(self.request_whole, store.applied.zxid, then)

    @property
    def is_writing(self) -> bool:
        return self._job is not None

    def on_applied(self, frame: Frame) -> None:
        """Called between frames, when the machine's state is exactly the applied summary's."""
        self._bytes_since += frame.size
        store, machine = self._store, self._machine
        if machine is None:
            if self._bytes_since >= store.segment_bytes // 8:
                self._bytes_since = 0
                self._marks.append(store.applied.copy())
            self._trim()
        elif machine.has_skipped or (
            self._bytes_since >= store.snapshot_interval and not self._job
        ):
            machine.has_skipped = False  # past a snapshot, the config need not name the entry
            self.request_compaction()
        elif self._requests:
            self._begin_next()

    def on_restored(self) -> None:
        if self._durable and not self._store.is_hollow:
            self.request_compaction()  # or each start would restore it again

    def on_tick(self) -> None:
        if self._clock() > self._export_ends:
            self._export_ends = math.inf
            self._store.keep_export(None)
        if self._job and self._job.is_written:
            self._finish(self._job)
        self._begin_next()

    def request_compaction(self) -> None:
        self._bytes_since = 0
        self._requests = [it for it in self._requests if it.then]
        self._request(_Request(Purpose.COMPACT, self._store.applied.zxid))

    def request_whole(self, at_least: int, then: Callback) -> None:
        """Call back once a reader can open a snapshot of the whole state, from no earlier."""
        if self._store.whole_zxid >= at_least:
            then()
        else:
            purpose = Purpose.EXPORT if self._durable else Purpose.COMPACT
            self._request(_Request(purpose, at_least, then))

    def set_aside(self, then: Callback) -> None:
        """It calls back even if the state cannot be written."""
        self._retry_at = 0
        self._request(_Request(Purpose.SET_ASIDE, 0, then))

    def abandon(self) -> None:
        """The state is about to be replaced, or the node to stop."""
        self._end_job(discard=True)
        self._bytes_since = 0
        self._marks.clear()
        if self._export_ends < math.inf:
            self._export_ends = math.inf
            self._store.keep_export(None)

    def _request(self, request: _Request) -> None:
        self._requests.append(request)
        self._begin_next()

    def _trim(self) -> None:
        mark = None
        while self._marks and self._marks[0].zxid <= self._store.applied.trimmed:
            if self._job:
                return
            mark = self._marks.popleft()
        if mark:
            self._job = job = _Job(mark, Purpose.COMPACT)
            self._write(job, iter(()))

    # One job

    def _begin_next(self) -> None:
        store, machine = self._store, self._machine
        if self._job or not (machine and self._requests) or self._clock() < self._retry_at:
            return
        applied = store.applied
        if applied.zxid < max(store.snapshot_zxid, 1) or not machine.can_snapshot(applied):
            return
        for request in self._requests:
            is_needed = self.holds_log or (not request.then and self.is_disputed())
            held = is_needed and request.purpose is Purpose.COMPACT
            if request.at_least <= applied.zxid and not held:
                self._job = job = _Job(applied.copy(), request.purpose, machine.changed_at)
                if self._durable and job.purpose is Purpose.COMPACT:
                    self._write(job, iter(()), self._durable.flush())
                else:
                    job.cancel = machine.snapshot(partial(self._write, job))
                return

    def _write(
        self, job: _Job, chunks: Iterator[bytes] | Exception, flushed: int | None = None
    ) -> None:
        if isinstance(chunks, Exception):
            self._fail(job, chunks)
        else:
            job.writer = self._store.begin_snapshot(job.summary, not self._machine, flushed)
            job.chunks = chunks
            self._write_slice(job)

    def _write_slice(self, job: _Job) -> None:
        if job is not self._job:
            return
        assert job.writer is not None
        if job.chunks is None:
            job.writer.finish(partial(self._finish, job))
        elif self._durable:  # whose iterator waits for a disk
            outcome: list[bytes | Exception] = []
            job.writer.run(
                lambda: outcome.append(self._next_slice(job)), lambda: self._on_slice(job, *outcome)
            )
        else:
            self._on_slice(job, self._next_slice(job))

    def _next_slice(self, job: _Job) -> bytes | Exception:
        assert job.chunks is not None
        parts, size, deadline = [], 0, self._clock() + _SLICE_SECONDS
        try:
            for chunk in job.chunks:
                # Copied unless immutable, since the disk thread reads it later.
                parts.append(as_bytes(chunk))
                size += len(parts[-1])
                if size >= _SLICE_BYTES or self._clock() > deadline:
                    break
            else:
                _close_chunks(job)
        except Exception as error:
            return error
        return b"".join(parts)

    def _on_slice(self, job: _Job, data: bytes | Exception) -> None:
        if job is self._job and job.writer:
            if isinstance(data, Exception):
                self._fail(job, data)
            else:
                job.writer.write(data, partial(self._write_slice, job))

    def _finish(self, job: _Job) -> None:
        if job is not self._job or job.writer is None:
            return
        if job.is_written and self.is_disputed():
            self._end_job(discard=True)
            return
        is_awaited = any(request.then for request in self._requests)
        if job.purpose is Purpose.COMPACT and not is_awaited and self.needs_proof(job.changed_at):
            job.is_written = True
            return
        self._end_job(discard=False)
        if job.purpose is Purpose.SET_ASIDE:
            self._store.set_aside(job.writer)
        elif job.purpose is Purpose.EXPORT:
            self._export_ends = self._clock() + _EXPORT_SECONDS
            self._store.keep_export(job.writer)
        else:
            self._store.keep_snapshot(job.writer)
        if job.purpose is not Purpose.SET_ASIDE:
            self.taken += 1
            self.problem = None
        self._answer(job)
        self._trim()
        self._begin_next()

    def _fail(self, job: _Job, error: Exception) -> None:
        """The log stays whole, so the node goes on, and tries again in a while."""
        self._end_job(discard=True)
        if job.purpose is Purpose.SET_ASIDE:
            self._answer(job)
            return
        problem = f"the state cannot be snapshotted, so the log grows: {error!r}"
        if problem != self.problem:
            log.error("node %d: %s", self._id, problem, exc_info=error)
        self.problem, self._retry_at = problem, self._clock() + _RETRY_SECONDS

    def _answer(self, job: _Job) -> None:
        requests, self._requests = self._requests, []
        served: list[_Request] = []
        for request in requests:
            is_served = request.purpose is job.purpose and request.at_least <= job.summary.zxid
            (served if is_served else self._requests).append(request)
        for request in served:
            if request.then:
                request.then()

    def _end_job(self, *, discard: bool) -> None:
        job, self._job = self._job, None
        self._on_idle()
        if job and discard:
            if job.cancel:
                job.cancel()
            if job.writer and self._durable:
                job.writer.run(partial(_close_chunks, job), None)
            else:
                _close_chunks(job)
            if job.writer:
                job.writer.discard()


def _close_chunks(job: _Job) -> None:
    chunks, job.chunks = job.chunks, None
    if close := getattr(chunks, "close", None):
        close()
