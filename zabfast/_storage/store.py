"""A node's history and promises, as the protocol sees them.

Every change shows in memory at once and reaches the disk later, in the order made. So whoever
waits for one change (through `then`) has also waited for all earlier ones.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, Protocol

import msgspec

from zabfast._native.broadcast.ring import Ring
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import Frame
from zabfast._storage.files import Directory
from zabfast._storage.recovery import Contents
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotHeader, SnapshotReader, SnapshotWriter
from zabfast._storage.state import update_state
from zabfast._summary import LogSummary, Membership

READ_BYTES = 1 << 19
_MAX_SEGMENT_BYTES = 32 << 20
_MAX_SPARES = 4
_PIN_FACTOR = 4  # pins may hold this many snapshot intervals of log


class Pin(Protocol):
    sent: int
    """The log after this zxid is kept, within a budget."""


class Store:
    """`journal` does the ordered work. `bulk` writes snapshots and removes files."""

    def __init__(
        self,
        directory: Directory,
        contents: Contents,
        journal: Worker,
        bulk: Worker,
        random: Random,
        snapshot_bytes: int,
    ) -> None:
        self._directory, self._random = directory, random
        self._journal, self._bulk = journal, bulk
        self._snapshot_bytes, self._snapshot_size = snapshot_bytes, contents.snapshot_size
        self.segment_bytes = min(snapshot_bytes // 2, _MAX_SEGMENT_BYTES)
        self._segments = contents.segments
        self._spares: list[str] = []  # overwriting old blocks is much faster than appending
        self._ring = Ring(contents.tail.zxid)
        self._tail_at_tick = 0
        self.state = contents.state
        self.tail = contents.tail
        self.applied = contents.start  # whoever applies frames records them here
        self.snapshot_zxid = contents.start.zxid
        self.pins: set[Pin] = set()
        journal.durable = self.tail.zxid
        self._recycle(contents.spares, [])
        self._start_segment()  # a fresh salt, so that what follows a torn tail stays dead

    @property
    def base(self) -> int:
        """The log holds every frame after this zxid."""
        return self._segments[0].base

    @property
    def log_bytes(self) -> int:
        """Roughly how much log lies beyond the snapshot."""
        return sum(each.end for each in self._segments if each.last > self.snapshot_zxid)

    @property
    def durable(self) -> int:
        return self._journal.durable

    @property
    def cached_after(self) -> int:
        return self._ring.base

    @property
    def idle(self) -> bool:
        return self._journal.idle

    @property
    def progress(self) -> int:
        return self._journal.reaped

    @property
    def snapshot_interval(self) -> int:
        """Log bytes between snapshots. It grows with the state, so cost follows the writes."""
        return max(self._snapshot_bytes, self._snapshot_size)

    def save(self, then: Callable[[], None] | None = None, **changes: Any) -> None:
        """Change fields of the state."""
        if all(getattr(self.state, name) == value for name, value in changes.items()):
            self._journal.run(None, then)
        else:
            self._write_state(then, **changes)

    def adopt_cluster(self, cluster: int, founders: Membership) -> None:
        self.save(cluster=cluster, founders=founders)
        if not self.tail.zxid:
            self.tail, self.applied = LogSummary(founders), LogSummary(founders)

    def append(self, frame: Frame) -> None:
        if self._segments[-1].end >= self.segment_bytes:
            self._start_segment()
        self.tail.record(frame)  # first: once logged, a frame that it refuses would bar every start
        self._journal.append(frame)
        self._segments[-1].note(frame)
        self._ring.push(frame)
        # Frames yet to be applied get more room, or a few large ones would push each other out.
        self._ring.release(self.applied.zxid, self.segment_bytes // 2)
        self._ring.release(self._journal.durable, self.segment_bytes * 2)

    def read(self, after: int, through: int, budget: int = READ_BYTES) -> list[Frame]:
        """The next frames that end in (after, through]. `after` must not be below `base`."""
        if after >= self._ring.base:
            return self._ring.read(after, through, budget)
        holder = self._segments[bisect_right(self._segments, after, key=lambda each: each.last)]
        return holder.read(after, min(through, self._ring.base), budget)

    def floor(self, zxid: int) -> int:
        """The greatest zxid, up to the given one, at which a frame of this log ends."""
        beyond = self.read(zxid, self.tail.zxid, 1)
        return beyond[0].previous if beyond else self.tail.zxid

    def truncate(self, zxid: int) -> None:
        """Drop all frames after `zxid`. None may be applied, or still on its way to the disk."""
        ledger = self.applied.copy()
        while frames := self.read(ledger.zxid, zxid):
            for frame in frames:
                ledger.record(frame)
        for each in self._segments:
            each.cut(zxid)
        self._restart_log(ledger)

    def open_snapshot(self) -> SnapshotReader:
        assert self.state.snapshot is not None
        return SnapshotReader(self._directory, self.state.snapshot)

    def begin_snapshot(self, ledger: LogSummary, stateless: bool) -> SnapshotWriter:
        header = SnapshotHeader(cluster=self.state.cluster, ledger=ledger, stateless=stateless)
        return SnapshotWriter(self._directory, self._bulk, header, self._random.getrandbits(48))

    def keep_snapshot(self, writer: SnapshotWriter) -> None:
        """Make a finished snapshot the current one, and drop the log that it makes needless.

        One from beyond the log's end replaces the log, in the same write of the state file.
        """
        ledger, replaced = writer.header.ledger, self.state.snapshot
        if ledger.zxid <= self.snapshot_zxid:
            writer.discard()
            return
        self.state = msgspec.structs.replace(self.state, snapshot=writer.name)
        self.snapshot_zxid, self._snapshot_size = ledger.zxid, writer.size
        if ledger.zxid > self.tail.zxid:
            dropped, self._segments = self._segments, []
            self._restart_log(ledger.copy())
        else:
            dropped = self._compact()
            self._write_state()
        self._recycle([each.name for each in dropped], [replaced] if replaced else [])

    def seal(self, then: Callable[[], None] | None = None) -> None:
        """Record where the log ends, so that damage to its last write cannot pass for a tear."""
        self._write_state(then)

    def on_tick(self) -> None:
        """Seal the log once it has stood still for a tick."""
        if self.state.logged != self.tail.zxid == self._tail_at_tick and self.idle:
            self.seal()
        self._tail_at_tick = self.tail.zxid

    def _compact(self) -> list[Segment]:
        """Keep a segment's worth before the snapshot for those slightly behind, more if pinned."""
        pinned = min((pin.sent for pin in self.pins), default=self.snapshot_zxid)
        count = sum(each.last <= self.snapshot_zxid for each in self._segments[:-1])
        kept = 0
        while count:
            newest = self._segments[count - 1]
            budget = _PIN_FACTOR * self.snapshot_interval if newest.last > pinned else 0
            if kept >= max(budget, self.segment_bytes):
                break
            kept += newest.end
            count -= 1
        dropped, self._segments = self._segments[:count], self._segments[count:]
        return dropped

    def _restart_log(self, tail: LogSummary) -> None:
        self.tail, self._ring = tail, Ring(tail.zxid)
        self._journal.durable = tail.zxid
        self._start_segment()

    def _start_segment(self) -> None:
        number, salt = self.state.newest_segment + 1, self._random.getrandbits(63)
        fresh = Segment(self._directory, number, self.tail.zxid, salt)
        spare = self._spares.pop() if self._spares else None
        self._segments.append(fresh)
        self._journal.run(partial(fresh.create, spare, self._journal.appender))
        self._write_state(newest_segment=number)

    def _write_state(self, then: Callable[[], None] | None = None, **changes: Any) -> None:
        self.state = msgspec.structs.replace(
            self.state,
            oldest_segment=self._segments[0].number,
            logged=self.tail.zxid,
            voters=tuple(self.tail.membership.voters),
            **changes,
        )
        self._journal.run(partial(update_state, self._directory, self.state), then)

    def _recycle(self, segments: list[str], others: list[str]) -> None:
        """Reuse or remove files, but only after the state file has stopped naming them."""
        self._spares += segments
        unwanted, self._spares = others + self._spares[:-_MAX_SPARES], self._spares[-_MAX_SPARES:]

        def remove() -> None:
            for name in unwanted:
                self._directory.remove(name)

        self._journal.run(None, partial(self._bulk.run, remove))
