"""The one owner of what safety rests on: the log, the commit point and the promises.

A role checks what a peer sends before it comes here. So a check that fails here is a bug of our
own, and it halts the node before the bug can reach the disk or a caller.
"""

from dataclasses import replace

from zabfast._identity import Fault, Sighting
from zabfast._membership import Membership
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.zxid import epoch_of, show
from zabfast._protocol.ports import Callback, SnapshotWriter, Store

_FEW = 8


class BrokenInvariant(Exception):
    """Not `assert`, which `python -O` would remove."""


class History:
    """Each change shows at once, and reaches the disk after all earlier ones."""

    def __init__(self, store: Store, committed: int) -> None:
        self._store = store
        self.committed = committed  # which the .pxd makes read-only to all others

    def when_durable(self, then: Callback) -> None:
        """Call back once every change made so far is on the disk."""
        self._store.when_durable(then)

    # The log

    def append(self, frame: Frame) -> None:
        if epoch_of(frame.first) > self._store.identity.accepted_epoch:
            raise BrokenInvariant(f"entry {show(frame.first)} is of an epoch that was not promised")
        self._store.append(frame)

    def commit_to(self, zxid: int) -> None:
        """The commit point never falls."""
        if zxid > self.committed:
            if zxid > self._store.tail.zxid:
                raise BrokenInvariant(f"a commit to {show(zxid)} is beyond the log")
            self.committed = zxid

    def truncate(self, zxid: int) -> None:
        if zxid < self.committed:
            raise BrokenInvariant(f"a truncation to {show(zxid)} would drop committed entries")
        if self._store.durable != self._store.tail.zxid:
            raise BrokenInvariant("a truncation would overtake a write")
        self._store.truncate(zxid)

    def install(self, snapshot: SnapshotWriter, zxid: int) -> None:
        """Replace the whole log by a leader's snapshot, which holds only committed entries."""
        if zxid <= self._store.tail.zxid:
            raise BrokenInvariant(f"a snapshot at {show(zxid)} would drop acknowledged entries")
        self._store.keep_snapshot(snapshot)
        self.commit_to(zxid)

    # Promises

    def promise(self, epoch: int) -> None:
        """Set acceptedEpoch: from now on, take nothing from the leader of an earlier one."""
        identity = self._store.identity
        if epoch < identity.accepted_epoch or not identity.cluster:
            raise BrokenInvariant(f"epoch {epoch} cannot be promised")
        self._store.save(replace(identity, accepted_epoch=epoch))

    def finish_sync(self, epoch: int) -> None:
        """Set currentEpoch: the log now holds the whole initial history of this epoch."""
        identity = self._store.identity
        if epoch != identity.accepted_epoch:
            raise BrokenInvariant(f"epoch {epoch} is not the one that was promised")
        fault = None if identity.fault is Fault.DAMAGED else identity.fault
        self._store.save(replace(identity, current_epoch=epoch, fault=fault))

    # Identity

    def join(self, cluster: int, founders: Membership, *, alone: bool = False) -> None:
        identity = self._store.identity
        if identity.cluster not in (0, cluster):
            raise BrokenInvariant("a directory joins one cluster at most")
        if identity.founders is None or not identity.founders.is_founded:
            self._store.save(
                replace(identity, cluster=cluster, founders=founders, founded_alone=alone)
            )

    def blame(self, fault: Fault) -> None:
        self._store.save(replace(self._store.identity, fault=fault))

    def renew(self, directory: int) -> None:
        """Become a new replica. Like a wipe this is always safe, as no pin names the new id."""
        identity = self._store.identity
        self._store.save(replace(identity, directory=directory, fault=None, format_1_voter=False))

    def start_over(self, directory: int) -> None:
        """Leave a cluster whose founding has failed, as a new and blank replica."""
        identity = self._store.identity
        if identity.current_epoch or self._store.tail.zxid:
            raise BrokenInvariant("a directory with a history cannot leave its cluster")
        abandoned = (*identity.abandoned, identity.directory)[-_FEW:]
        self._store.save(
            replace(identity, directory=directory, cluster=0, founders=None, abandoned=abandoned)
        )

    def note_reached(self, cluster: int) -> None:
        identity = self._store.identity
        self._store.save(replace(identity, reached_by=(*identity.reached_by, cluster)[-_FEW:]))

    def remember(
        self, sightings: dict[int, Sighting], introduced: dict[int, Sighting], committed: int
    ) -> None:
        identity = self._store.identity
        self._store.save(
            replace(identity, sightings=sightings, introduced=introduced, committed=committed)
        )
