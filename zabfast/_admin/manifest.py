"""What a backup says about itself."""

from zabfast._native.wire.frame import Frame
from zabfast._storage.blocks import Versioned
from zabfast._storage.snapshot import SnapshotReader
from zabfast._storage.state import State
from zabfast._summary import Id, LogSummary, Natural
from zabfast.errors import ZabError


class Manifest(Versioned, frozen=True, kw_only=True):
    """Describes a backup, whose parts are the frames in (start, end] and the snapshot's chunks."""

    cluster: Natural
    node: Id
    taken: float
    synced: bool
    """It holds every write acknowledged before it began. If not, it holds one node's whole log."""
    epoch: Natural
    """The highest that the node had heard of."""
    start: LogSummary
    """The snapshot's, unless its zxid is 0: then there is no snapshot."""
    stateless: bool
    end: Natural
    size: Natural
    """Roughly how many bytes follow."""


Part = Frame | bytes | bytearray


def describe(
    state: State,
    snapshot: SnapshotReader | None,
    end: int,
    *,
    log_bytes: int,
    now: float,
    synced: bool,
) -> Manifest:
    """The manifest for a backup of this node, unless it has no history to speak for."""
    if state.damaged or state.founders is None:
        cause = "lost its data to damage" if state.damaged else "has never been part of a cluster"
        raise ZabError(f"node {state.node} {cause}: back up another node")
    return Manifest(
        cluster=state.cluster,
        node=state.node,
        taken=now,
        synced=synced,
        epoch=state.accepted_epoch,
        start=snapshot.header.ledger if snapshot else LogSummary(state.founders),
        stateless=bool(snapshot and snapshot.header.stateless),
        end=end,
        size=log_bytes + (snapshot.size if snapshot else 0),
    )
