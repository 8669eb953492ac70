"""A node's history and promises, as the protocol sees them.

Every change shows in memory at once and reaches the disk later, in the order made. So whoever
waits for one change has also waited for all earlier ones.
"""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from random import Random
from typing import NamedTuple

import msgspec

from zabfast._identity import Disk, Identity
from zabfast._log import log
from zabfast._native.broadcast.ring import Ring
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import MEMBERSHIP, Frame
from zabfast._storage import initialize, reserve, set_aside
from zabfast._storage.files import Directory
from zabfast._storage.reader import READ_BYTES, Reader
from zabfast._storage.recovery import Contents
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotHeader, SnapshotReader, SnapshotWriter
from zabfast._storage.state import update_state
from zabfast._storage.watch import DiskWatch
from zabfast._summary import LogSummary
from zabfast.errors import DataDamaged

_MAX_SEGMENT_BYTES = 32 << 20
DRIFTED = "drifted-"  # starts the name of a state that a repair replaced
_MAX_SPARES = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractions of its multiples are evenly spread
_KEEP_FACTOR = 4  # readers may hold back this many snapshot intervals of log


class Workers(NamedTuple):
    journal: Worker
    """Writes the log and the state, in order."""
    bulk: Worker
    """Writes snapshots, removes files and inspects the directory."""
    reading: Worker


class Store:
    """After `patience` ticks without progress, its disk counts as stalled."""

    def __init__(
        self,
        directory: Directory,
        contents: Contents,
        workers: Workers,
        random: Random,
        snapshot_bytes: int,
        *,
        patience: int,
        is_plain_log: bool,
    ) -> None:
        self._directory, self._random = directory, random
        self._journal, self._bulk, self._reading = workers
        self._snapshot_bytes, self._snapshot_size = snapshot_bytes, contents.snapshot_size
        self.segment_bytes = min(snapshot_bytes // 2, _MAX_SEGMENT_BYTES)
        # A new segment holds up the log. If each node has its own turn, the others are a quorum.
        turn = (contents.state.identity.node or 0) * _GOLDEN_RATIO % 1
        self._roll_at = round(self.segment_bytes * (1 - turn))
        self._segments = contents.segments
        self._spares: list[str] = []  # overwriting old blocks is much faster than appending
        self.ring = Ring(contents.tail.zxid)
        self._tail_at_tick = 0
        self._was_whole = False
        self._state, self._listed = contents.state, contents.listed
        held_back = reserve.size_for(self.segment_bytes) if is_plain_log else 0
        urgent = self._journal, self._reading
        self._watch = DiskWatch(directory, self._bulk, urgent, patience, held_back)
        self.identity = self.durable_identity = contents.state.identity
        self.tail = contents.tail
        self.applied = contents.start  # whoever applies frames records them here
        self.snapshot_zxid = contents.start.zxid
        self.is_hollow = contents.is_hollow
        self._export: SnapshotWriter | None = None
        self._export_size = 0
        self.request_export: Callable[[Callable[[], None]], None] = lambda then: None
        """Whoever applies frames sets this, to call back once there is a `whole_snapshot`."""
        self.truncations = 0
        self.keepers: dict[Reader, Callable[[], int]] = {}
        """The log after the zxid that each gives is kept, within a budget."""
        self._journal.durable = self.tail.zxid
        self._recycle(contents.spares, [])
        self._start_segment()  # a fresh salt, so that what follows a torn tail stays dead

    @property
    def initialized(self) -> bool:
        """Whether an operator has let this directory found a cluster with a mere majority."""
        is_withdrawn = self.identity.reached_by != self.durable_identity.reached_by
        return self._watch.initialized == self.identity.directory and not is_withdrawn

    @property
    def disk(self) -> Disk:
        return self._watch.condition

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
    def unwritten_bytes(self) -> int:
        return self._journal.unwritten_bytes

    @property
    def cached_after(self) -> int:
        return self.ring.base

    @property
    def idle(self) -> bool:
        return self._journal.idle

    @property
    def snapshot_interval(self) -> int:
        """Log bytes between snapshots. It grows with the state, so cost follows the writes."""
        return max(self._snapshot_bytes, self._snapshot_size)

    def save(self, identity: Identity) -> None:
        old, self.identity = self.identity, identity
        if identity.founders != old.founders:
            founders = identity.founders or self._listed
            self.tail, self.applied = self.tail.under(founders), self.applied.under(founders)
        if (identity.cluster, identity.reached_by) != (old.cluster, old.reached_by):
            forget = partial(setattr, self._watch, "initialized", None)
            self._journal.run(partial(initialize.remove, self._directory), forget)
        if identity.cluster != old.cluster:
            self._start_segment()  # which names the cluster
        elif identity != old:
            self._write_state()

    def when_durable(self, then: Callable[[], None]) -> None:
        self._journal.run(None, then)

    def append(self, frame: Frame) -> None:
        """The write begins at the next `flush`."""
        segment = self._segments[-1]
        if segment.end >= self._roll_at:
            self._roll_at = self.segment_bytes
            self._start_segment()
            segment = self._segments[-1]
        self.tail.record(frame)  # first: once logged, a frame that it refuses would bar every start
        self._journal.append(frame)
        segment.note(frame)
        self.ring.push(frame)
        if frame.kind == MEMBERSHIP:
            self._write_state()  # which has a copy of the voters
        self._trim_ring()

    def flush(self) -> None:
        self._journal.flush()

    def read(self, after: int, through: int, budget: int = READ_BYTES) -> list[Frame]:
        """The next frames that end in (after, through]. Below `cached_after`, this blocks."""
        if after >= self.ring.base:
            return self.ring.read(after, through, budget)
        return self.plan_read(after, through, budget)()

    def plan_read(self, after: int, through: int, budget: int) -> Callable[[], list[Frame]]:
        """A read from the disk that any thread may make. `after` must not be below `base`."""
        holder = self._segments[bisect_right(self._segments, after, key=lambda each: each.last)]
        return partial(holder.read, after, min(through, holder.last, self.ring.base), budget)

    def reader(self, keep_after: Callable[[], int] | None = None) -> Reader:
        return Reader(self, self._reading, keep_after)

    def floor(self, zxid: int) -> int:
        """The greatest zxid, up to the given one, at which a frame of this log ends."""
        beyond = self.read(zxid, self.tail.zxid, 1)
        return beyond[0].previous if beyond else self.tail.zxid

    def truncate(self, zxid: int) -> None:
        """Drop all frames after `zxid`. None may be applied, or still on its way to the disk."""
        summary = self.applied.copy()
        if summary.zxid < self.snapshot_zxid:  # a leader's, which the machine has yet to load
            with closing(self.open_snapshot()) as snapshot:
                summary = self.summary_in(snapshot.header)
        while frames := self.read(summary.zxid, zxid):
            for frame in frames:
                summary.record(frame)
        for each in self._segments:
            each.cut(zxid)
        self._journal.durable = zxid
        held = self.identity  # which the next write of the state takes along
        longest = max(held.longest, self.tail.zxid)
        self.identity = replace(held, truncations=held.truncations + 1, longest=longest)
        self._restart_log(summary)

    @property
    def whole_snapshot(self) -> str | None:
        """The name of one that holds the whole state and meets the log, for a peer or a backup."""
        export = self._export
        oldest = self.base if self.is_hollow else self.snapshot_zxid
        if export and export.header.summary.zxid >= oldest:
            return export.name
        return None if self.is_hollow else self._state.snapshot

    @property
    def whole_zxid(self) -> int:
        if self._export and self.whole_snapshot == self._export.name:
            return self._export.header.summary.zxid
        return 0 if self.is_hollow else self.snapshot_zxid

    def open_snapshot(self, name: str | None = None) -> SnapshotReader:
        """By default the current one. Any thread may open one by name."""
        return SnapshotReader(self._directory, name or self._state.snapshot or "")

    def summary_in(self, snapshot: SnapshotHeader) -> LogSummary:
        return snapshot.summary.under(self.identity.founders or self._listed)

    def begin_snapshot(
        self, summary: LogSummary, stateless: bool, flushed: int | None = None
    ) -> SnapshotWriter:
        header = SnapshotHeader(
            cluster=self.identity.cluster, summary=summary, stateless=stateless, flushed=flushed
        )
        return SnapshotWriter(self._directory, self._bulk, header, self._random.getrandbits(48))

    def keep_snapshot(self, writer: SnapshotWriter) -> None:
        """Make a finished snapshot the current one, and drop the log that it makes needless.

        One from beyond the log's end replaces the log, in the same write of the state file.
        """
        summary, replaced = self.summary_in(writer.header), self._state.snapshot
        if summary.zxid < self.snapshot_zxid:
            writer.discard()
            return
        self._state = msgspec.structs.replace(self._state, snapshot=writer.name)
        self.snapshot_zxid, self._snapshot_size = summary.zxid, writer.size
        self.is_hollow = writer.header.flushed is not None
        if summary.zxid > self.tail.zxid:
            dropped, self._segments = self._segments, []
            self._journal.durable = self.applied.zxid  # the rest of the old log may not be ours
            self._restart_log(summary)
            self.when_durable(partial(setattr, self._journal, "durable", summary.zxid))
        else:
            dropped = self._compact()
            self._write_state()
        self._recycle([each.name for each in dropped], [replaced] if replaced else [])

    def keep_export(self, writer: SnapshotWriter | None) -> None:
        """Hold a finished snapshot beside a hollow one, in place of the last. A start drops it."""
        if self._export:
            self._export.discard()
        self._export = writer
        self._export_size = writer.size if writer else self._export_size

    def set_aside(self, writer: SnapshotWriter) -> None:
        """Keep a finished snapshot for the operator. Of several, the first and the last stay."""
        directory = self._directory

        def keep() -> None:
            for name in [name for name in directory.names() if name.startswith(DRIFTED)][1:]:
                directory.remove(name)
            directory.rename(writer.name, writer.name.replace("snapshot-", DRIFTED))
            directory.sync()

        self._bulk.run(keep)

    def note_end(self) -> None:
        """Record where the log ends, so that damage to its last write cannot pass for a tear."""
        self._write_state()

    def on_tick(self) -> None:
        if self._state.logged != self.tail.zxid == self._tail_at_tick and self.idle:
            self.note_end()  # it has stood still for a tick
        self._tail_at_tick = self.tail.zxid
        self._trim_ring()
        self._watch.on_tick(is_blank=not self.identity.cluster)
        if self._watch.is_full and self.snapshot_zxid:
            self._drop_covered()

    def on_whole(self) -> None:
        """The node is in step with a leader, and has applied all that it had missed."""
        if not self._was_whole:  # only a start sets files aside
            self._was_whole = True
            prune = partial(set_aside.prune, self._directory, self.identity.cluster)
            self.when_durable(partial(self._bulk.run, prune))

    def forgive(self, after: int, error: DataDamaged) -> bool:
        """A read has met damage. If it began before the snapshot, give up the log that far."""
        if after >= self.snapshot_zxid:
            return False
        log.error("node %s: %s. It drops the log before its snapshot", self.identity.node, error)
        self._drop_covered()
        self._segments[0].base = self.snapshot_zxid
        return True

    def _drop_covered(self) -> None:
        """Keep nothing before the snapshot for anyone."""
        count = sum(each.last <= self.snapshot_zxid for each in self._segments[:-1])
        dropped, self._segments = self._segments[:count], self._segments[count:]
        if dropped:
            self._write_state()
        self._recycle([each.name for each in dropped], [])

    def _trim_ring(self) -> None:
        # Frames yet to be applied or sent get more room. Reading them back would slow the disk,
        # and so keep their reader behind.
        durable = self._journal.durable
        self.ring.release(self._unwanted(min(self.applied.zxid, durable)), self.segment_bytes // 2)
        self.ring.release(durable, self.segment_bytes * 2)

    def _unwanted(self, through: int) -> int:
        """How far no reader needs the log, up to the given zxid."""
        for position in self.keepers.values():
            through = min(through, position())
        return through

    def _compact(self) -> list[Segment]:
        """Keep a segment's worth before the snapshot for peers just behind, more for readers."""
        wanted = self._unwanted(self.snapshot_zxid)
        count = sum(each.last <= self.snapshot_zxid for each in self._segments[:-1])
        kept, interval = 0, max(self.snapshot_interval, self._export_size)
        while count:
            newest = self._segments[count - 1]
            budget = _KEEP_FACTOR * interval if newest.last > wanted else 0
            if kept >= max(budget, self.segment_bytes):
                break
            kept += newest.end
            count -= 1
        dropped, self._segments = self._segments[:count], self._segments[count:]
        return dropped

    def _restart_log(self, tail: LogSummary) -> None:
        self.tail, self.ring = tail, Ring(tail.zxid)
        self.truncations += 1
        self._start_segment()

    def _start_segment(self) -> None:
        number, salt = self._state.newest_segment + 1, self._random.getrandbits(63)
        self._state = msgspec.structs.replace(
            self._state, identity=self.identity, newest_segment=number
        )
        fresh = Segment(self._directory, number, self.tail.zxid, salt)
        spare = self._spares.pop() if self._spares else None
        self._segments.append(fresh)
        self._journal.run(partial(fresh.create, self._state, spare, self._journal.appender))
        self._write_state()

    def _write_state(self) -> None:
        membership, me = self.tail.membership, self.identity
        # A node that replays its forerunner's time as the only voter does have peers.
        is_forerunners = me.node in membership.pins and me.directory not in membership.pins.values()
        self._state = msgspec.structs.replace(
            self._state,
            identity=me,
            oldest_segment=self._segments[0].number,
            logged=self.tail.zxid,
            voters=() if is_forerunners else tuple(membership.voters),
        )
        note = partial(setattr, self, "durable_identity", self.identity)
        self._journal.run(partial(update_state, self._directory, self._state), note)

    def _recycle(self, segments: list[str], others: list[str]) -> None:
        """Reuse or remove files, but only after the state file has stopped naming them."""
        spares = self._spares + segments
        surplus = len(spares) if self._watch.is_full else max(len(spares) - _MAX_SPARES, 0)
        unwanted, self._spares = others + spares[:surplus], spares[surplus:]

        def remove() -> None:
            for name in unwanted:
                self._directory.remove(name)

        self._journal.run(None, partial(self._bulk.run, remove))
