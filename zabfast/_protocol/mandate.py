"""Whose votes and promises elect a leader.

A blank disk may have forgotten promises and acks, so normally only trusted voters count. Two
exceptions let a cluster start, and heal, with no ritual.
"""

import enum
from collections.abc import Mapping

from zabfast._native.broadcast.quorum import majority
from zabfast._protocol.messages import Notification


class Mandate(enum.Enum):
    MAJORITY = enum.auto()
    """A majority of trusted voters."""
    FOUNDING = enum.auto()
    """A majority of blank voters, when nobody within reach has a history."""
    UNANIMOUS = enum.auto()
    """Every voter, trusted or not: no better history can then exist."""

    def is_met(self, candidate: Notification, backers: Mapping[int, Notification]) -> bool:
        voters = candidate.membership.voters
        counted = [each for id, each in backers.items() if id in voters]
        if self is Mandate.UNANIMOUS:
            return sum(not _names_newer_voters(each, candidate) for each in counted) == len(voters)
        if self is Mandate.MAJORITY:
            counted = [each for each in counted if each.trusted]
        else:
            counted = [each for each in counted if agree_to_found(candidate, each)]
        return len(counted) >= majority(len(voters))


def agree_to_found(one: Notification, other: Notification) -> bool:
    """Founders with different lists of voters could form two majorities."""
    return not other.joining and one.membership.voters.keys() == other.membership.voters.keys()


def _names_newer_voters(backer: Notification, candidate: Notification) -> bool:
    """A wiped node's config is the only sign left that the candidate missed a promotion."""
    known = candidate.membership
    unknown = backer.membership.voters.keys() - known.voters.keys() - set(known.retired)
    return bool(unknown) and not backer.logged


def mandates_open_to(me: Notification, heard: Mapping[int, Notification]) -> list[Mandate]:
    if me.damaged:
        return []  # what is left of its history must never become the cluster's
    if me.cluster and not me.current_epoch and not me.trusted:
        return []  # its first sync was cut short, so its voters may be those of long ago
    if me.blank:
        founding = not me.joining and all(each.blank for each in heard.values())
        return [Mandate.FOUNDING] if founding else []
    return [Mandate.MAJORITY, Mandate.UNANIMOUS] if me.trusted else [Mandate.UNANIMOUS]
