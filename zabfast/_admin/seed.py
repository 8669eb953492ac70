"""Making the data directory from which a new cluster begins.

A seed holds a history and a list of voters, but no pins. It founds its cluster together with the
other listed voters, which start blank. The cluster's id is new, so no node of the old one can
rejoin, and its epochs leap, beyond the old zxids and fencing tokens.
"""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from random import Random, SystemRandom

import msgspec

from zabfast._admin import archive
from zabfast._admin.manifest import Manifest, Part, require_history
from zabfast._admin.meter import Meter
from zabfast._identity import Identity
from zabfast._membership import FORMAT, Membership
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.zxid import epoch_of
from zabfast._storage import initialize
from zabfast._storage.files import Directory, DiskDirectory, UnlockedDirectory
from zabfast._storage.recovery import blank_state, examine, holds_data
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotHeader, SnapshotWriter
from zabfast._storage.state import State, create_state, read_state
from zabfast._summary import LogSummary
from zabfast.config import Config
from zabfast.errors import ConfigError

EPOCH_LEAP = 100_000
_LAST_EPOCH = 2**31 - 1
_SEGMENT_BYTES = 32 << 20
_SYNC_BYTES = 4 << 20

_RANDOM = SystemRandom()


def restore(path: Path, config: Config, meter: Meter) -> tuple[Manifest, Identity]:
    """Make `config.data_dir` a seed with a backup's history."""
    with (
        closing(archive.Reader(path, meter)) as reader,
        closing(DiskDirectory(config.data_dir)) as directory,
    ):
        return reader.manifest, plant(directory, config, reader.manifest, reader)


def seed_from_snapshot(
    config: Config, chunks: Iterable[bytes], *, zxid: int, time: float, version: int
) -> None:
    """Make `config.data_dir` a seed whose whole history is one snapshot of the machine."""
    start = LogSummary(Membership({}, {}, version=version), zxid, int(time * 1e6))
    with closing(DiskDirectory(config.data_dir)) as directory:
        identity = _seed_identity(
            config.id, config.membership, zxid, version, epoch_of(zxid) + EPOCH_LEAP, _RANDOM
        )
        _fill(directory, identity, start, False, chunks, _RANDOM)


def plant(
    directory: Directory,
    config: Config,
    manifest: Manifest,
    parts: Iterable[Part],
    random: Random = _RANDOM,
) -> Identity:
    start, epoch = manifest.start, _leap(manifest.epoch, manifest.taken)
    identity = _seed_identity(
        config.id, config.membership, manifest.end, start.membership.version, epoch, random
    )
    _fill(directory, identity, start, manifest.stateless, parts, random)
    return identity


def recover(
    directory: Directory, voters: Mapping[int, str] | None, random: Random = _RANDOM
) -> Identity:
    """Make a stopped survivor a seed, with its whole log. By default the voters stay the same."""
    if not holds_data(directory):
        raise ConfigError(f"{directory.path} holds no zabfast data")
    state = read_state(directory)
    old, founders = state.identity, require_history(state.identity, "recover")
    tail = examine(directory, state, founders).tail
    assert old.node is not None
    if voters:
        listed = Config(old.node, directory.path, voters).membership
    elif old.node in tail.membership.seats:
        listed = Membership(tail.membership.seats, {}, format=FORMAT)
    else:
        raise ConfigError(f"node {old.node} was not a voter: list the new ones with --voter")
    epoch = _leap(old.accepted_epoch, tail.time / 1e6 or time.time())
    identity = _seed_identity(old.node, listed, tail.zxid, founders.version, epoch, random)
    # One write changes everything, so a crash leaves the old member or the seed.
    create_state(directory, msgspec.structs.replace(state, identity=identity))
    return identity


def init(path: Path) -> None:
    """Let a blank directory found a cluster with a mere majority. Its node may be running."""
    with suppress(ConfigError), closing(DiskDirectory(path)) as directory:
        if not holds_data(directory):
            create_state(directory, blank_state(None, _RANDOM))
    with closing(UnlockedDirectory(path)) as directory:
        vouch_for(directory)


def vouch_for(directory: Directory) -> None:
    identity = read_state(directory).identity
    if identity.cluster or identity.fault:
        raise ConfigError(
            f"{directory.path} has been part of a cluster, and `init` is for new ones."
            " To start again from its data, run `zabfast recover`"
        )
    if not identity.directory:
        raise ConfigError(f"{directory.path} is from an older release: start its node first")
    initialize.write(directory, identity.directory)


def _leap(epoch: int, since: float) -> int:
    """An epoch beyond the old cluster's. The age keeps later seeds of one history apart too."""
    epoch += EPOCH_LEAP + max(int(time.time() - since) // 60, 0)
    if epoch + EPOCH_LEAP > _LAST_EPOCH:
        raise ConfigError(f"epoch {epoch:,} is too near the last one: is this clock right?")
    return epoch


def _seed_identity(
    node: int, listed: Membership, end: int, version: int, epoch: int, random: Random
) -> Identity:
    founders = msgspec.structs.replace(listed, inherited=end, version=version)
    blank, cluster = blank_state(node, random).identity, random.randrange(1, 2**63)
    return replace(blank, cluster=cluster, founders=founders, accepted_epoch=epoch)


def _fill(
    directory: Directory,
    identity: Identity,
    start: LogSummary,
    stateless: bool,
    parts: Iterable[Part],
    random: Random,
) -> None:
    if holds_data(directory):
        raise ConfigError(
            f"{directory.path} holds data, which is never overwritten:"
            " move it aside, or choose another directory"
        )
    before = set(directory.names())
    try:
        # The state file comes last. Without it, no node takes the rest for a history.
        create_state(
            directory, _Builder(directory, identity, start, stateless, random).build(parts)
        )
    except BaseException:
        for name in set(directory.names()) - before:
            directory.remove(name)
        raise


class _Builder:
    """Writes a log and a snapshot."""

    def __init__(
        self,
        directory: Directory,
        identity: Identity,
        start: LogSummary,
        stateless: bool,
        random: Random,
    ) -> None:
        self._directory, self._random = directory, random
        self._state = State(identity=identity, lineage=identity.directory)
        self._worker, self._unsynced = Worker(), 0
        self._segment = self._start_segment(1, start.zxid)
        self._snapshot: SnapshotWriter | None = None
        if start.zxid:
            header = SnapshotHeader(cluster=identity.cluster, summary=start, stateless=stateless)
            self._snapshot = SnapshotWriter(directory, self._worker, header, identity.cluster)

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
            logged=self._segment.last,
        )

    def _append(self, frame: Frame) -> None:
        if self._segment.end >= _SEGMENT_BYTES:
            self._segment = self._start_segment(self._segment.number + 1, self._segment.last)
        self._worker.append(frame)
        self._segment.note(frame)
        self._unsynced += frame.size
        if self._unsynced >= _SYNC_BYTES:
            self._work()

    def _start_segment(self, number: int, base: int) -> Segment:
        self._work()
        segment = Segment(self._directory, number, base, self._random.getrandbits(63))
        segment.create(self._state, None, self._worker.appender)
        return segment

    def _work(self) -> None:
        self._worker.flush()
        self._worker.step()
        self._worker.reap()
        self._unsynced = 0
