"""The steps by which a membership changes. Each adds or takes away one voter at most.

Any majority of the voters before a step therefore overlaps any majority after it. That is why a
lost directory is first dropped and then replaced: in one step, {A, C} and {B, C'} would be
majorities that do not meet.
"""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from zabfast._membership import FORMAT, MAX_MEMBERS, NO_DIRECTORY, Membership
from zabfast._native.broadcast.quorum import MAX_VOTERS
from zabfast._protocol.messages import Notification

_MAX_DROPPED = 64

T = TypeVar("T")


class Refusal(Exception):
    pass


def add_observer(current: Membership, id: int, address: str) -> Membership:
    members = current.members
    if members.get(id, address) != address:
        raise Refusal(f"node {id} is already a member, at {members[id]}")
    if id in members:
        return current
    if address in members.values():
        raise Refusal(f"another member has the address {address}")
    if id in current.retired:
        require_pins(current)
    retired = tuple(each for each in current.retired if each != id)
    return _within_limits(
        replace(current, observers=current.observers | {id: address}, retired=retired)
    )


def add_seat(current: Membership, id: int, address: str) -> Membership:
    return _within_limits(replace(current, vacant=current.vacant | {id: address}))


def pin(current: Membership, id: int, directory: int) -> Membership:
    """Make a voter of an observer, or fill a vacant seat."""
    return _within_limits(
        replace(
            current,
            voters=current.voters | {id: current.members[id]},
            observers=_without(current.observers, id),
            vacant=_without(current.vacant, id),
            pins=current.pins | {id: directory},
        )
    )


def drop(current: Membership, id: int) -> Membership:
    """Leave a voter's seat vacant."""
    if len(current.voters) == 1:
        raise Refusal(f"node {id} is the last voter")
    lost = [current.pins[id]] if current.pins.get(id, NO_DIRECTORY) != NO_DIRECTORY else []
    return replace(
        current,
        voters=_without(current.voters, id),
        vacant=current.vacant | {id: current.voters[id]},
        pins=_without(current.pins, id),
        dropped=(*current.dropped, *lost)[-_MAX_DROPPED:],
    )


def remove(current: Membership, id: int) -> Membership:
    if id in current.retired:
        return current
    require_member(current, id)
    if id in current.voters:
        current = drop(current, id)
    return replace(
        current,
        observers=_without(current.observers, id),
        vacant=_without(current.vacant, id),
        retired=(*current.retired, id),
    )


def activate(current: Membership, nodes: Mapping[int, Notification]) -> Membership:
    """Turn on the newest format and machine version that every member can run."""
    if not (current.voters | current.observers).keys() <= nodes.keys():
        return current
    members = [each for id, each in nodes.items() if id in current.members]
    # A stray twin must not speak for a voter, but at format 1 no directory has a pin to show.
    strays = [id for id, pin in current.pins.items() if nodes[id].directory != pin]
    if strays or min(each.format for each in members) < FORMAT:
        return current
    pins = current.pins or {  # the same directories count as before
        id: nodes[id].directory if nodes[id].format_1_voter else NO_DIRECTORY
        for id in current.voters
    }
    version = max(current.version, min(each.version for each in members))
    return replace(current, pins=pins, format=FORMAT, version=version)


def require_member(current: Membership, id: int) -> None:
    if id not in current.members:
        raise Refusal(f"node {id} is not a member")


def require_pins(current: Membership) -> None:
    if current.format == 1:
        raise Refusal("the cluster is being upgraded: first upgrade or remove every older member")


def _within_limits(wanted: Membership) -> Membership:
    if len(wanted.seats) > MAX_VOTERS or len(wanted.members) > MAX_MEMBERS:
        raise Refusal(f"a cluster has at most {MAX_VOTERS} voters and {MAX_MEMBERS} members")
    return wanted


def _without(mapping: dict[int, T], id: int) -> dict[int, T]:
    return {key: value for key, value in mapping.items() if key != id}
