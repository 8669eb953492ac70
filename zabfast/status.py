"""What a node reports about itself."""

import msgspec

from zabfast._identity import Disk
from zabfast._protocol.messages import Role


class PeerStatus(msgspec.Struct, frozen=True):
    """Another member, as of its last heartbeat."""

    connected: bool
    role: Role | None
    applied: int | None
    lag: int | None
    """How many entries it had yet to apply. Across epochs this is a lower bound."""
    problem: str | None
    votes: bool = False
    """It is connected, and its directory is the one that the membership counts as a voter."""
    ready: bool = False
    """It is in step with this node's leader, can write, and votes if it has a seat."""
    clock_skew: float | None = None
    """Seconds by which its clock is ahead of replicated time, to a tenth."""
    disk: Disk | None = None


class Status(msgspec.Struct, frozen=True):
    id: int
    role: Role
    leader: int | None
    """Set only while this node is in step with a leader that has a quorum."""
    epoch: int
    logged: int
    committed: int
    applied: int
    voters: dict[int, str]
    observers: dict[int, str]
    peers: dict[int, PeerStatus]
    backlog: int
    """Bytes held for this node's unfinished calls."""
    problem: str | None
    votes: bool = False
    """This node counts towards a quorum."""
    vacant: tuple[int, ...] = ()
    """Those of `voters` whose seats await a directory, and are outside every quorum."""
    version: int = 0
    """The state machine's version in force."""
    ready: bool = False
    """Writes can commit through this node, which has caught up, and votes if it has a seat."""
    tolerance: int = 0
    """How many more voters could fail, with writes going on."""
    clock_skew: float | None = None
    """Seconds by which this host's clock is ahead of replicated time, to a tenth."""
    disk: Disk = Disk.SOUND


class Distribution(msgspec.Struct, frozen=True):
    """`counts[i]` is of the values above 2**(i-1) and up to 2**i. The last takes all larger."""

    counts: list[int]
    total: int


class Stats(msgspec.Struct, frozen=True):
    """Totals since the node started."""

    elections: int
    snapshots_taken: int
    snapshots_restored: int
    batch_entries: Distribution
    fsync_microseconds: Distribution
    commit_microseconds: Distribution
    """From sending a frame of this node's calls until it is applied here."""
    drifts: int = 0
    """Times that this replica found its own state to be wrong."""
    repairs: int = 0
    clients: int = 0
    """Connected to this node now."""
    client_sessions: int = 0
    """Open in the cluster now."""
