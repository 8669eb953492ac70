"""From the directories of a stopped ZooKeeper ensemble to the state of our own server."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from zabfast import DataDamaged
from zabfast.zookeeper.migration.digest import digest_of
from zabfast.zookeeper.migration.draft import Draft
from zabfast.zookeeper.migration.files import opened
from zabfast.zookeeper.migration.logs import is_next, read_log
from zabfast.zookeeper.migration.snapshots import read_snapshot
from zabfast.zookeeper.migration.source import File, Source
from zabfast.zookeeper.sessions.state import State

_COUNTER = 2**32 - 1  # the low half of a zxid
_CHARSETS = "utf-8", "ascii"  # a JVM before 18 has ASCII where no locale is set


class Progress(Protocol):
    def expect(self, size: int) -> None: ...
    def advance(self, size: int) -> None: ...


@dataclass(frozen=True)
class History:
    state: State  # its zxid is no lower than any that a client can have seen
    source: Source
    last_zxid: int  # ZooKeeper's
    transactions: int  # replayed over the snapshot
    digest_matches: bool | None  # None if there is no digest
    warnings: list[str]


def read_history(
    sources: Sequence[Source], progress: Progress, ignore_digest: bool = False
) -> History:
    """Rebuild the most recent of their histories. Raise DataDamaged unless it is whole."""
    source = max(sources, key=lambda each: each.rank)
    draft, unfinished = _load_snapshot(source, progress)
    warnings = [f"Skipped {file.path}, which ZooKeeper did not finish." for file in unfinished]
    for log in source.logs_after(draft.zxid):
        with opened(log.path, progress.advance) as window:
            is_next(log.zxid, draft, window, 0)  # even an empty log shows a gap before it
            _, torn = read_log(window, draft)
        if torn is not None:
            warnings.append(f"Dropped the torn last record of {log.path}, at offset {torn}.")
    _check_reach(source, draft, unfinished)
    digest_matches = _check_digest(draft, ignore_digest)
    if orphans := draft.end_orphans():
        warnings.append(f"Deleted {orphans:,} ephemeral nodes whose sessions had ended.")
    # A client sees the start of an epoch as a zxid, even if nothing is written in it.
    draft.finish(max(draft.zxid, max(each.highest_epoch for each in sources) << 32 | 1))
    if not source.is_standalone and not _is_majority(sources, draft.state):
        warnings.append(
            "The sources are no majority of the old ensemble. Acknowledged writes that never"
            " reached them are missing."
        )
    return History(draft.state, source, draft.zxid, draft.transactions, digest_matches, warnings)


def _load_snapshot(source: Source, progress: Progress) -> tuple[Draft, list[File]]:
    """The newest finished snapshot, and the unfinished ones after it."""
    unfinished: list[File] = []
    for snapshot in reversed(source.snapshots):
        progress.expect(_size([snapshot, *source.logs_after(snapshot.zxid)]))
        draft = Draft()
        draft.zxid = draft.epoch_ends[snapshot.zxid >> 32] = snapshot.zxid
        try:
            with opened(snapshot.path, progress.advance) as window:
                read_snapshot(window, draft)
        except EOFError:
            unfinished.append(snapshot)
        else:
            return draft, unfinished
    # 3.4 takes no snapshot of its empty tree. Its first zxid is 0x1 alone, and 0x100000001 if not.
    if not source.logs or source.logs[0].zxid not in (1, 1 << 32 | 1):
        raise DataDamaged(
            f"{source.data_dir} has no finished snapshot, and no log from the first transaction"
        )
    progress.expect(_size(source.logs))
    return Draft(), unfinished


def _size(files: list[File]) -> int:
    return sum(file.path.stat().st_size for file in files)


def _check_reach(source: Source, draft: Draft, unfinished: list[File]) -> None:
    """The log must cover every transaction that a snapshot is known to have seen."""
    lacking = [draft.horizon] if draft.horizon > draft.zxid else []
    for zxid, _ in unfinished:
        if zxid & _COUNTER and draft.epoch_ends.get(zxid >> 32, 0) < zxid:
            lacking.append(zxid)
    if lacking:
        last = source.logs[-1].path if source.logs else source.data_dir
        raise DataDamaged(
            f"the log has a gap: it ends with {last} at {draft.zxid:#x}, and lacks transaction"
            f" {lacking[0]:#x}, which a snapshot has seen"
        )


def _check_digest(draft: Draft, ignore: bool) -> bool | None:
    if draft.digest is None:
        return None
    expected, file, offset = draft.digest
    matches = any(digest_of(draft, charset) == expected for charset in _CHARSETS)
    if not (matches or ignore):
        raise DataDamaged(
            f"the tree does not match ZooKeeper's digest in {file} at offset {offset}. A log is"
            " missing, or this server had drifted from its leader. Try another server's directory,"
            " or accept this tree with --ignore-digest"
        )
    return matches


def _is_majority(sources: Sequence[Source], state: State) -> bool:
    """3.4 does not record its members, so it is taken to have three."""
    voters = state.servers.count(b":participant") or 3
    return 2 * len({source.data_dir.resolve() for source in sources}) > voters
