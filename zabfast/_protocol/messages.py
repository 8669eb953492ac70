"""What peers say to each other, besides frames and marks. New fields go last, with a default."""

import enum
from typing import Annotated

import msgspec

from zabfast._client_sessions import Roll
from zabfast._identity import Disk, Fault, Sighting
from zabfast._membership import Epoch, Id, Membership, Natural
from zabfast._summary import Digests, LogSummary, Opening

Microseconds = Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]


class Role(enum.StrEnum):
    LOOKING = "looking"
    FOLLOWING = "following"
    LEADING = "leading"
    OBSERVING = "observing"


class Action(enum.StrEnum):
    ADD_OBSERVER = "add"
    PROMOTE = "promote"
    REMOVE = "remove"
    TRANSFER = "transfer"


class Willingness(enum.IntEnum):
    """Whether a node would help to found a cluster."""

    UNWILLING = 0
    WITH_ALL = 1  # it is blank
    WITH_MAJORITY = 2  # it is a seed, or blank and an operator has run `zabfast init`


class Message(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class Notification(Message, tag=20, frozen=True):
    """All that elections need to know of a node. Sent on each change, and as the heartbeat."""

    role: Role
    vote: Id | None  # whom it votes for or follows
    drained: bool  # LOOKING, with all that it advertises durable
    successor: Id | None  # LOOKING, having handed over to this node
    epoch: Epoch  # LEADING, and has chosen this one
    established: bool

    cluster: Natural
    accepted_epoch: Epoch
    current_epoch: Epoch
    logged: Natural
    membership: Membership

    durable: Sighting
    fault: Fault | None
    cleared: bool  # since it started, the voters have had their chance to call it an old copy
    founder: Willingness
    format: Natural  # the newest that it can run
    version: Natural  # likewise, of the state machine
    wants_seat: bool  # its own config lists it as a voter

    in_step: bool = False  # an established leader, or synced with one
    disk: Disk = Disk.SOUND
    committed: Natural = 0  # as far as it knows, even if only from a peer
    abandoned: tuple[Natural, ...] = ()
    knows_of_history: bool = False
    wall: Microseconds = 0  # its own clock, as it sent this
    time: Microseconds = 0  # likewise, replicated time

    @property
    def rank(self) -> tuple[int, int]:
        return self.current_epoch, self.logged

    @property
    def directory(self) -> int:
        return self.durable.directory

    @property
    def format_1_voter(self) -> bool:
        return self.durable.format_1_voter

    @property
    def sound(self) -> bool:
        """As far as anyone knows, its directory has forgotten nothing."""
        return self.cleared and self.fault is None


class Testimony(Message, tag=24, frozen=True):
    """What the sender remembers of the receiver's id. It is the first message on a link."""

    cluster: Natural
    sighting: Sighting | None
    introduced: Sighting | None = None


class Testimonies(Message, tag=25, frozen=True):
    """From a follower, for the leader to pass on: the two in question may have no link."""

    of: dict[Id, Testimony]


# Discovery


class FollowerInfo(Message, tag=1, frozen=True):
    attempt: Natural  # links outlive roles, so the reply must say which request it answers
    accepted_epoch: Epoch


class LeaderInfo(Message, tag=2, frozen=True):
    attempt: Natural
    epoch: Epoch
    cluster: Natural
    founders: Membership


class AckEpoch(Message, tag=3, frozen=True):
    fresh: bool  # this is the first promise that the sender has made for the epoch
    current_epoch: Epoch
    logged: Natural


# Synchronisation


class Diff(Message, tag=4, frozen=True):
    zxid: Natural


class Trunc(Message, tag=5, frozen=True):
    zxid: Natural


class Snap(Message, tag=6, frozen=True):
    summary: LogSummary
    stateless: bool


class SnapChunk(Message, tag=7, frozen=True):
    data: bytes  # empty at the end


class AckChunk(Message, tag=8, frozen=True):
    pass


class NewLeader(Message, tag=9, frozen=True):
    zxid: Natural


class AckNewLeader(Message, tag=10, frozen=True):
    zxid: Natural


class UpToDate(Message, tag=11, frozen=True):
    pass


# Broadcast


class Probe(Message, tag=14, frozen=True):
    number: Natural


class AckProbe(Message, tag=15, frozen=True):
    number: Natural


# Requests to the leader. They are idempotent, and sent again to each new one.


class Barrier(Message, tag=16, frozen=True):
    number: Natural


class Change(Message, tag=17, frozen=True):
    number: Natural
    action: Action
    id: Id
    address: str = ""


class OpenSession(Message, tag=21, frozen=True):
    """The log is its answer."""

    opening: Opening


class Passed(Message, tag=18, frozen=True):
    """Answers a `Barrier`: every write acknowledged before it is at or below `zxid`."""

    number: Natural
    zxid: Natural


class Changed(Message, tag=19, frozen=True):
    number: Natural
    zxid: Natural
    refusal: str | None = None


class ChangeRoll(Message, tag=40, frozen=True):
    """Opens or ends a client's session. The log is its answer."""

    roll: Roll


class Renew(Message, tag=41, frozen=True):
    """The clients of these sessions have sent keepalives."""

    number: Natural
    sessions: tuple[Natural, ...]


class Renewed(Message, tag=42, frozen=True):
    """Answers a `Renew`: no leader will end the other sessions for their ttl."""

    number: Natural
    ended: tuple[Natural, ...]


# Whether the process behind a link still lives. No role sees these.


class Ping(Message, tag=22, frozen=True):
    pass


class Pong(Message, tag=23, frozen=True):
    pass


# Checkpoints and repairs. No role sees these either.


class WantCheckpoint(Message, tag=30, frozen=True):
    pass


class Digested(Message, tag=31, frozen=True):
    checkpoint: Natural
    digests: Digests
    suspect: bool  # the sender knows that its state is wrong


class StateWanted(Message, tag=32, frozen=True):
    token: Natural
    at_least: Natural


class StateBegin(Message, tag=33, frozen=True):
    token: Natural
    summary: LogSummary | None  # None refuses


class StateNext(Message, tag=34, frozen=True):
    token: Natural


class StateChunk(Message, tag=35, frozen=True):
    token: Natural
    data: bytes  # empty at the end


AboutDrift = WantCheckpoint | Digested | StateWanted | StateBegin | StateNext | StateChunk
Request = Barrier | Change | OpenSession | ChangeRoll | Renew
Reply = Passed | Changed | Renewed
AnyMessage = (
    (Notification | Testimony | Testimonies)
    | (FollowerInfo | LeaderInfo | AckEpoch)
    | (Diff | Trunc | Snap | SnapChunk | AckChunk | NewLeader | AckNewLeader | UpToDate)
    | (Probe | AckProbe)
    | (Barrier | Change | OpenSession | Passed | Changed)
    | (ChangeRoll | Renew | Renewed)
    | (Ping | Pong)
    | AboutDrift
)
