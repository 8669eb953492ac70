"""What a backup says about itself."""

from zabfast._identity import Fault, Identity
from zabfast._membership import Id, Membership, Natural
from zabfast._native.wire.frame import Frame
from zabfast._storage.blocks import Versioned
from zabfast._summary import LogSummary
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
    identity: Identity,
    snapshot: tuple[LogSummary, bool, int] | None,
    end: int,
    *,
    log_bytes: int,
    now: float,
    synced: bool,
) -> Manifest:
    """`snapshot` is its summary, whether it is stateless, and its size."""
    founders = require_history(identity, "back up")
    start, stateless, size = snapshot or (LogSummary(founders), False, 0)
    return Manifest(
        cluster=identity.cluster,
        node=identity.node or 0,
        taken=now,
        synced=synced,
        epoch=identity.accepted_epoch,
        start=start,
        stateless=stateless,
        end=end,
        size=log_bytes + size,
    )


def require_history(identity: Identity, action: str) -> Membership:
    """The founders, unless the directory has no history to speak for."""
    if identity.fault is Fault.DAMAGED:
        raise ZabError(f"node {identity.node} lost its data to damage: {action} another node")
    if identity.founders is None:
        raise ZabError(
            f"node {identity.node} has never been part of a cluster: {action} another node"
        )
    return identity.founders
