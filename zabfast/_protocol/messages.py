"""What peers say to each other, besides frames. New fields go last, with a default."""

import enum
from typing import Annotated

import msgspec

from zabfast._summary import Id, LogSummary, Membership, Natural
from zabfast.errors import ProtocolError

Epoch = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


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


class Message(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class Notification(Message, tag=0, frozen=True):
    """All that elections need to know of a node. Sent on each change, and as the heartbeat."""

    role: Role
    vote: Id | None  # whom it votes for or follows; None until its disk is drained
    cluster: Natural
    accepted_epoch: Epoch
    current_epoch: Epoch
    logged: Natural
    applied: Natural
    trusted: bool
    damaged: bool
    joining: bool  # it will not help to found a cluster, since it knows of one
    membership: Membership
    drained: bool = False  # LOOKING, with all that it advertises durable
    successor: Id | None = None  # LOOKING, having handed over to this node
    epoch: Epoch = 0  # LEADING, and has chosen this one
    established: bool = False

    @property
    def history(self) -> tuple[int, int]:
        return self.current_epoch, self.logged

    @property
    def blank(self) -> bool:
        return self.history == (0, 0) and not self.damaged

    @property
    def has_entries(self) -> bool:
        return self.logged > 0 or self.damaged


# Discovery


class FollowerInfo(Message, tag=1, frozen=True):
    session: Natural  # links outlive roles, so the reply must say which request it answers
    accepted_epoch: Epoch


class LeaderInfo(Message, tag=2, frozen=True):
    session: Natural
    epoch: Epoch
    cluster: Natural
    founders: Membership
    founding: bool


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
    ledger: LogSummary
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


class Ack(Message, tag=12, frozen=True):
    zxid: Natural


class Commit(Message, tag=13, frozen=True):
    zxid: Natural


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


class Passed(Message, tag=18, frozen=True):
    """Answers a `Barrier`: every write acknowledged before it is at or below `zxid`."""

    number: Natural
    zxid: Natural


class Changed(Message, tag=19, frozen=True):
    number: Natural
    zxid: Natural
    refusal: str | None = None


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(
    Notification
    | (FollowerInfo | LeaderInfo | AckEpoch)
    | (Diff | Trunc | Snap | SnapChunk | AckChunk | NewLeader | AckNewLeader | UpToDate)
    | (Ack | Commit | Probe | AckProbe)
    | (Barrier | Change | Passed | Changed)
).decode


def decode(data: bytes) -> Message:
    try:
        message: Message = _decode(data)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"a message is malformed: {error}") from None
    return message
