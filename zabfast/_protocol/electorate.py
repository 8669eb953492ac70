"""Whose votes, promises and acks count, and when they are enough.

A node that has lost its disk has forgotten what it promised. So a voter is an id and a directory,
and a membership pins the directory. Anything else with that id is a new replica, which counts only
once a later membership pins it.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from zabfast._identity import Identity, Sighting
from zabfast._membership import NO_DIRECTORY, Membership
from zabfast._native.broadcast.quorum import majority
from zabfast._native.wire.zxid import epoch_of
from zabfast._protocol.messages import Notification, Willingness

Backers = Mapping[int, Notification]


def is_pinned(membership: Membership, id: int, node: Notification) -> bool:
    if membership.format == 1:
        return id in membership.voters and node.format_1_voter
    return membership.pins.get(id) == node.directory != NO_DIRECTORY


def are_copies(membership: Membership, one: Sighting | Identity, other: Sighting) -> bool:
    """Each copy from before an upgrade draws an id of its own, and counts until pins come."""
    if NO_DIRECTORY in (one.directory, other.directory):  # which release 0.1 shows
        return False
    both_count = membership.format == 1 and one.format_1_voter and other.format_1_voter
    return both_count or one.directory == other.directory


def counts(membership: Membership, id: int, node: Notification) -> bool:
    return node.sound and is_pinned(membership, id, node)


def is_majority(membership: Membership, backers: Backers) -> bool:
    counted = sum(counts(membership, id, each) for id, each in backers.items())
    return counted >= majority(len(membership.voters))


def lacks(node: Notification, committed: int) -> bool:
    """Every rightful leader holds every commit. So only an old copy's vote could elect this one."""
    if node.established:  # its log may have grown since it spoke
        return node.epoch < epoch_of(committed)
    return node.logged < committed


def may_stand(id: int, me: Notification) -> bool:
    if not me.membership.is_founded:
        return me.sound and me.founder is not Willingness.UNWILLING
    is_whole = me.logged >= me.membership.inherited and not lacks(me, me.committed)
    return counts(me.membership, id, me) and is_whole


def elects(candidate: Notification, backers: Backers) -> bool:
    """Whether these nodes, the candidate among them, are enough to begin an epoch."""
    membership = candidate.membership
    if not membership.is_founded:
        return bool(choose_founders(candidate, backers))
    # The founders were blank when last heard, but may have joined another cluster since. A
    # directory joins only one, so a promise from every founder shows that no other has a history to
    # lose. One that was wiped meanwhile may promise from its new directory, which has none either.
    founders = {id for id, pin in membership.pins.items() if pin != NO_DIRECTORY}
    if not candidate.current_epoch and not founders <= backers.keys():
        return False
    return is_majority(membership, backers)


def choose_founders(candidate: Notification, backers: Backers) -> Membership | None:
    """The first membership of a new cluster, if these nodes may found one.

    Two blank nodes of three cannot tell a first start from two lost volumes. So it takes every
    listed voter, or a majority on an operator's word.
    """
    listed = candidate.membership
    willing = {id: each for id, each in backers.items() if would_found(listed, id, each)}
    vouched = sum(each.founder is Willingness.WITH_MAJORITY for each in willing.values())
    if len(willing) < len(listed.voters) and vouched < majority(len(listed.voters)):
        return None
    # An absent voter counts as a lost disk. If it left the quorum instead, two groups of founders
    # could each make a majority of their own.
    pins = {id: willing[id].directory if id in willing else NO_DIRECTORY for id in listed.voters}
    return replace(listed, pins=pins, version=min(each.version for each in willing.values()))


def would_found(listed: Membership, id: int, node: Notification) -> bool:
    """Founders with different lists of voters could form two majorities."""
    same_list = node.membership.voters.keys() == listed.voters.keys()
    return (
        node.founder is not Willingness.UNWILLING
        and node.sound
        and same_list
        and id in listed.voters
    )
