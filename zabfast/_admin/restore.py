"""Turning a backup into the data directory of one member of a new cluster.

Each voter restores the same backup. The directories differ from those of a live node in two ways:

- They are untrusted, like a wiped disk, so the first election needs every voter. Then restoring
  one voter again, later on, cannot bring back a vote that has forgotten what it promised.
- Only their acceptedEpoch leaps. The first leader's epoch is beyond it, while the restored history
  still ranks below any that the new cluster has added to.
"""

import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from random import SystemRandom

import msgspec
from xxhash import xxh3_64_intdigest

from zabfast._admin import archive
from zabfast._admin.manifest import Manifest, Part
from zabfast._admin.meter import Meter
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import MEMBERSHIP, Frame
from zabfast._native.wire.zxid import epoch_of
from zabfast._storage.files import Directory, DiskDirectory
from zabfast._storage.recovery import holds_data
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotHeader, SnapshotWriter
from zabfast._storage.state import State, create_state
from zabfast._summary import LogSummary, Membership, encode_membership
from zabfast.config import Config
from zabfast.errors import ConfigError

EPOCH_LEAP = 100_000
_LAST_EPOCH = 2**31 - 1
_CHECK_BITS = 20
_SEGMENT_BYTES = 32 << 20
_SYNC_BYTES = 4 << 20

_random = SystemRandom()


def restore(
    path: Path, config: Config, cluster: int | None, meter: Meter
) -> tuple[Manifest, State]:
    """Fill `config.data_dir`. The first voter draws the `cluster` id, and the others are told."""
    with closing(archive.Reader(path, meter)) as reader:
        manifest = reader.manifest
        state = State(
            node=config.id,
            cluster=_cluster_id(manifest, config.voters, cluster),
            founders=config.membership,
            accepted_epoch=_leap(manifest),
            current_epoch=epoch_of(manifest.end) or 1,  # 0 would mean a sync that was cut short
            logged=manifest.end,
        )
        with closing(DiskDirectory(config.data_dir)) as directory:
            if holds_data(directory):
                raise ConfigError(
                    f"{directory.path} holds data, and a restore never overwrites:"
                    " move it aside, or choose another directory"
                )
            before = set(directory.names())
            try:
                # The state file comes last. Without it, no node takes the rest for a history.
                state = _Builder(directory, manifest, state, config.membership).build(reader)
                create_state(directory, state)
            except BaseException:
                for name in set(directory.names()) - before:
                    directory.remove(name)
                raise
    return manifest, state


def _cluster_id(manifest: Manifest, voters: Iterable[int], given: int | None) -> int:
    """Random, but for low bits which show that all voters start from one history."""
    drawn = _random.randrange(1, 2 ** (63 - _CHECK_BITS)) if given is None else given >> _CHECK_BITS
    origin = msgspec.msgpack.encode((manifest.cluster, manifest.end, sorted(voters)))
    cluster = drawn << _CHECK_BITS | xxh3_64_intdigest(origin, drawn) % (1 << _CHECK_BITS)
    if given is not None and not (given == cluster and 0 < given < 2**63):
        raise ConfigError(f"cluster {given:x} was not restored from this backup with these voters")
    return cluster


def _leap(manifest: Manifest) -> int:
    """An epoch beyond the old cluster's. Its age keeps a backup's later restores apart too."""
    minutes = max(int(time.time() - manifest.taken) // 60, 0)
    epoch = manifest.epoch + EPOCH_LEAP + minutes
    if epoch + EPOCH_LEAP > _LAST_EPOCH:
        raise ConfigError(f"epoch {epoch:,} is too near the last one: is this clock right?")
    return epoch


class _Builder:
    """Writes the log and the snapshot, with the new members wherever they name the old."""

    def __init__(
        self, directory: Directory, manifest: Manifest, state: State, members: Membership
    ) -> None:
        self._directory, self._state, self._members = directory, state, members
        self._worker, self._unsynced = Worker(), 0
        self._segment = self._start_segment(1, manifest.start.zxid)
        self._snapshot: SnapshotWriter | None = None
        if (old := manifest.start).zxid:
            ledger = LogSummary(members, old.zxid, old.time, trimmed=old.trimmed)
            header = SnapshotHeader(
                cluster=state.cluster, ledger=ledger, stateless=manifest.stateless
            )
            self._snapshot = SnapshotWriter(directory, self._worker, header, state.cluster)

    def build(self, parts: Iterable[Part]) -> State:
        for part in parts:
            if isinstance(part, Frame):
                self._append(part)
            elif self._snapshot:
                self._snapshot.write(bytes(part), lambda: None)
                self._work()
        if self._snapshot:
            self._snapshot.finish(lambda: None)
        self._work()
        return msgspec.structs.replace(
            self._state,
            snapshot=self._snapshot.name if self._snapshot else None,
            newest_segment=self._segment.number,
        )

    def _append(self, frame: Frame) -> None:
        if frame.kind == MEMBERSHIP:
            fresh = encode_membership(self._members)
            frame = fresh.stamp(frame.first, frame.previous, frame.leader_commit, frame.time)
        if self._segment.end >= _SEGMENT_BYTES:
            self._segment = self._start_segment(self._segment.number + 1, self._segment.last)
        self._worker.append(frame)
        self._segment.note(frame)
        self._unsynced += frame.size
        if self._unsynced >= _SYNC_BYTES:
            self._work()

    def _start_segment(self, number: int, base: int) -> Segment:
        self._work()
        segment = Segment(self._directory, number, base, _random.getrandbits(63))
        segment.create(None, self._worker.appender)
        return segment

    def _work(self) -> None:
        self._worker.step()
        self._worker.reap()
        self._unsynced = 0
