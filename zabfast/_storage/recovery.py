"""Reading a data directory back: what it holds, whether that is whole, and what to do if not."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from random import Random

import msgspec

from zabfast._identity import Fault, Identity, Start
from zabfast._log import log
from zabfast._membership import FORMAT, Membership
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.zxid import show
from zabfast._storage import initialize, reserve, segment, set_aside, snapshot, state
from zabfast._storage.files import Directory
from zabfast._storage.segment import Segment
from zabfast._storage.state import State
from zabfast._summary import LogSummary
from zabfast.errors import ConfigError, DataDamaged

_STARTS_KEPT = 32
_FORMAT_1_LEAP = 100_000  # epochs


@dataclass
class Contents:
    state: State
    listed: Membership  # by the config, which counts only until the directory has founders
    start: LogSummary  # the snapshot's, or that of an empty log
    tail: LogSummary
    committed: int = 0
    snapshot_size: int = 0
    is_hollow: bool = False
    segments: list[Segment] = field(default_factory=list)
    spares: list[str] = field(default_factory=list)
    was_damaged: bool = False
    forgiven: list[DataDamaged] = field(default_factory=list)
    """Damage to entries that the snapshot covers."""


def blank_state(node: int | None, random: Random) -> State:
    directory = random.randrange(1, 2**63)
    return State(identity=Identity(node=node, directory=directory), lineage=directory)


def recover(directory: Directory, node: int, listed: Membership, random: Random) -> Contents:
    """What the directory holds, all of it checked and durable. A new one is set up."""
    directory.sync()  # a killed process may have left its renames in the cache
    reserve.draw_on(directory)
    known = blank_state(node, random)
    try:
        if intact := holds_data(directory):
            known = state.read_state(directory)
        if known.identity.node is None:  # `init` made it, perhaps in an image for many nodes
            is_vouched = initialize.read(directory) == known.identity.directory
            known = blank_state(node, random)
            if is_vouched:
                initialize.write(directory, known.identity.directory)
        if known.identity.node != node:
            raise ConfigError(
                f"{directory.path} belongs to node {known.identity.node}, not node {node}:"
                " correct the id, or give this node a directory of its own"
            )
        directory.await_direct(segment.segment_name(known.newest_segment))
        if known.identity.fault is Fault.DAMAGED and not known.newest_segment:
            set_aside.move_history(directory)  # a crash cut that short
        if _is_format_1_restore(known.identity):
            known, intact = _restore_anew(directory, known, random), False
        contents = examine(directory, known, listed)
    except DataDamaged as error:
        founders = known.identity.founders
        if set(known.voters or listed.voters) == {node} or (founders and not founders.is_founded):
            remedy = "" if known.voters else "list any that the config lacks, or else "
            raise DataDamaged(
                f"{error}. No other voter is known to recover from: {remedy}restore a backup"
            ) from None
        log.error("node %d: %s. Setting its files aside, to recover from its peers", node, error)
        contents, intact = examine(directory, _replace(directory, known, random), listed), True
        contents.was_damaged = True
    contents.state = _started(contents.state, node, random)
    if contents.forgiven:
        log.error(
            "node %d: %s. Its snapshot covers that, so it goes on", node, contents.forgiven[0]
        )
        oldest = contents.segments[0].number
        contents.state = msgspec.structs.replace(contents.state, oldest_segment=oldest)
    # Make durable what was read, which a failed sync may have left only in the cache. Only then
    # may the files that it does not name go. In place, where possible, as the disk may be full.
    (state.mend_state if intact else state.create_state)(directory, contents.state)
    _sweep(directory, contents)
    return contents


def examine(directory: Directory, known: State, listed: Membership) -> Contents:
    """Check every byte that `known` relies on, and change nothing."""
    _check_state_is_latest(directory, known)
    founders = known.identity.founders or listed
    start, size, hollow = LogSummary(founders), 0, False
    if known.snapshot:
        with closing(snapshot.SnapshotReader(directory, known.snapshot)) as reader:
            start, size = reader.header.summary.under(founders), sum(map(len, reader))
            hollow = reader.header.flushed is not None
            if reader.header.cluster != known.identity.cluster and start.zxid > founders.inherited:
                raise DataDamaged(f"{directory.path}/{known.snapshot} is from another cluster")
    contents = Contents(known, listed, start, start.copy(), start.zxid, size, hollow)
    for frame in scan_log(
        directory, known, contents.segments, start.zxid, contents.forgiven.append
    ):
        if frame.last > start.zxid:
            if frame.previous != contents.tail.zxid:
                raise DataDamaged(f"{directory.path} lacks entries after {show(start.zxid)}")
            contents.tail.record(frame)
            contents.committed = max(contents.committed, frame.leader_commit)
    if contents.segments and contents.segments[-1].last != contents.tail.zxid:
        raise DataDamaged(f"{directory.path} has a log and a snapshot that do not meet")
    return contents


def scan_log(
    directory: Directory,
    known: State,
    segments: list[Segment],
    covered: int = 0,
    forgive: Callable[[DataDamaged], None] = lambda error: None,
) -> Iterator[Frame]:
    """Every frame of the log, in order. Fills `segments` as it goes.

    Damage to frames up to `covered` goes to `forgive`, and `segments` then begin beyond it.
    """

    def begin_afresh(error: DataDamaged) -> None:
        forgive(error)
        segments.clear()

    ahead = _load_segments(directory, known, covered, forgive)
    while ahead:
        each = ahead.pop()
        through = ahead[-1].base if ahead else known.logged
        try:
            yield from each.scan(through, covered, begin_afresh, newest=not ahead)
            segments.append(each)
        except DataDamaged as error:
            if not _is_needless(ahead, covered):
                raise
            begin_afresh(error)


def _load_segments(
    directory: Directory, known: State, covered: int, forgive: Callable[[DataDamaged], None]
) -> list[Segment]:
    """Newest first."""
    later: list[Segment] = []
    for number in range(known.newest_segment, known.oldest_segment - 1, -1):
        try:
            each = Segment.load(directory, number, known)
        except DataDamaged as error:
            if not _is_needless(later, covered):
                raise
            forgive(error)
            break
        if later:  # a truncation only starts a new segment, whose base overrules all before
            each.cut(later[-1].base)
        later.append(each)
    return later


def _is_needless(later: list[Segment], covered: int) -> bool:
    """Whether the segment before these, which come newest first, ends by `covered`."""
    return bool(later and covered) and later[-1].base <= covered


def _is_format_1_restore(identity: Identity) -> bool:
    """Whether release 0.1 restored this directory from a backup, and it has never synced since."""
    leapt = 0 < identity.current_epoch <= identity.accepted_epoch - _FORMAT_1_LEAP
    return leapt and not (identity.directory or identity.format_1_voter or identity.fault)


def _restore_anew(directory: Directory, known: State, random: Random) -> State:
    """That release restored every voter alike. Now the first is a seed, and the others are blank.

    None may simply vote: it could have been restored again after its cluster took more writes.
    """
    identity = known.identity
    assert identity.founders is not None
    if identity.node != min(identity.founders.voters):
        set_aside.move_history(directory)
        return blank_state(identity.node, random)
    founders = msgspec.structs.replace(identity.founders, format=FORMAT, inherited=known.logged)
    seed = replace(identity, cluster=random.randrange(1, 2**63), founders=founders, current_epoch=0)
    return msgspec.structs.replace(known, identity=seed)


def _started(known: State, node: int, random: Random) -> State:
    """The state with this start on record, as it must be before the node says a word."""
    identity, fresh = known.identity, random.randrange(1, 2**63)
    count = identity.starts[-1].count + 1 if identity.starts else 1
    starts = (*identity.starts, Start(count, random.randrange(1, 2**63)))[-_STARTS_KEPT:]
    identity = replace(identity, node=node, directory=identity.directory or fresh, starts=starts)
    return msgspec.structs.replace(known, identity=identity, lineage=known.lineage or fresh)


def _sweep(directory: Directory, contents: Contents) -> None:
    """Remove the files that a crash left unnamed by the state, but keep old segments as spares."""
    known = contents.state
    for name in directory.names():
        if match := segment.NAME_PATTERN.fullmatch(name):
            if int(match[1]) > known.newest_segment:
                directory.remove(name)
            elif int(match[1]) < known.oldest_segment:
                contents.spares.append(name)
        elif name == state.NEW_NAME or (
            snapshot.NAME_PATTERN.fullmatch(name) and name != known.snapshot
        ):
            directory.remove(name)


def _check_state_is_latest(directory: Directory, known: State) -> None:
    """A crash leaves at most one segment that the state does not name yet, and that one empty.

    Any more means that an old state file has come back, and to believe it would drop the rest.
    """
    for match in filter(None, map(segment.NAME_PATTERN.fullmatch, directory.names())):
        ahead = int(match[1]) - known.newest_segment
        if ahead > 1 or (ahead == 1 and _was_used(directory, int(match[1]))):
            raise DataDamaged(f"{directory.path}/{state.NAME} is older than {match[0]}")


def _was_used(directory: Directory, number: int) -> bool:
    try:
        return Segment.load(directory, number, None).has_records()
    except DataDamaged:
        return False  # a crash came before its header was written


def holds_data(directory: Directory) -> bool:
    return state.NAME in directory.names() or bool(set_aside.history_files(directory))


def _replace(directory: Directory, known: State, random: Random) -> State:
    """Become a new replica of the same cluster. The old id goes before any file moves."""
    fresh = blank_state(known.identity.node, random)
    identity = replace(
        fresh.identity,
        cluster=known.identity.cluster,
        sightings=known.identity.sightings,
        introduced=known.identity.introduced,
        committed=known.identity.committed,
        fault=Fault.DAMAGED,
    )
    fresh = msgspec.structs.replace(fresh, identity=identity)
    state.create_state(directory, fresh)
    set_aside.move_history(directory)
    return fresh
