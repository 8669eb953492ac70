"""Talking to a node of release 0.1 during an upgrade. Marks and two messages differ."""

from zabfast._identity import Fault, Sighting, Start
from zabfast._membership import NO_DIRECTORY, Epoch, Id, Membership, Natural
from zabfast._native.wire.mark import ACK, COMMIT, Mark
from zabfast._protocol import messages as m


class Notification(m.Message, tag=0, frozen=True):
    role: m.Role
    vote: Id | None
    cluster: Natural
    accepted_epoch: Epoch
    current_epoch: Epoch
    logged: Natural
    applied: Natural
    trusted: bool
    damaged: bool
    joining: bool
    membership: Membership
    drained: bool = False
    successor: Id | None = None
    epoch: Epoch = 0
    established: bool = False


class Ack(m.Message, tag=12, frozen=True):
    zxid: Natural


class Commit(m.Message, tag=13, frozen=True):
    zxid: Natural


class _LeaderInfo(m.LeaderInfo, tag=2, frozen=True):
    founding: bool = False


def downgrade_mark(kind: int, zxid: int) -> m.Message:
    return {ACK: Ack, COMMIT: Commit}[kind](zxid)


def upgrade_mark(old: Ack | Commit) -> Mark:
    return Mark(ACK if isinstance(old, Ack) else COMMIT, old.zxid)


def downgrade(message: m.Message) -> m.Message | None:
    if isinstance(message, m.Testimony | m.Testimonies):
        return None
    if isinstance(message, m.LeaderInfo):
        return _LeaderInfo(message.attempt, message.epoch, message.cluster, message.founders)
    if not isinstance(message, m.Notification):
        return message
    # Such a node would count any vote if it had them all, and would found a cluster with a bare
    # majority. So a directory that may not vote shows no vote, and none offers to found.
    votes = message.format_1_voter and message.sound
    return Notification(
        message.role,
        message.vote if votes else None,
        message.cluster,
        message.accepted_epoch,
        message.current_epoch,
        message.logged,
        message.durable.applied,
        trusted=votes,
        damaged=message.fault is Fault.DAMAGED,
        joining=True,
        membership=message.membership,
        drained=message.drained and votes,
        successor=message.successor,
        epoch=message.epoch,
        established=message.established,
    )


def upgrade(old: Notification) -> m.Notification:
    return m.Notification(
        old.role,
        old.vote,
        old.drained,
        old.successor,
        old.epoch,
        old.established,
        old.cluster,
        old.accepted_epoch,
        old.current_epoch,
        old.logged,
        old.membership,
        durable=Sighting(
            NO_DIRECTORY, Start(0, 0), 0, old.applied, old.current_epoch, 0, old.trusted
        ),
        fault=Fault.DAMAGED if old.damaged else None,
        cleared=True,
        founder=m.Willingness.UNWILLING,
        format=1,
        version=0,
        wants_seat=False,
        in_step=old.established or old.role is m.Role.FOLLOWING,
        committed=old.applied,
        knows_of_history=bool(old.current_epoch or old.damaged),
    )
