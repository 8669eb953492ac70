"""Changes of membership and of leader, as the leader decides them.

One voter changes at a time, and only once the previous change has committed. Any majority of the
old voters then overlaps any majority of the new ones.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from zabfast._native.broadcast.quorum import MAX_VOTERS, majority
from zabfast._protocol.conduct import TICKS_PER_TIMEOUT
from zabfast._protocol.messages import Action, Change, Changed
from zabfast._summary import MAX_MEMBERS, Membership

if TYPE_CHECKING:
    from zabfast._protocol.leader import Leader

_LEAST_REIGN_SECONDS = 0.1


class _Refusal(Exception):
    pass


class _NotYet(_Refusal):
    """A refusal that may not last: the node in question could be just connecting."""


@dataclass
class _Request:
    change: Change
    ticks: int = 0


class Reconfigurer:
    """A request names a goal. It is answered when the goal holds, so repeating one is harmless."""

    def __init__(self, leader: "Leader") -> None:
        self._leader = leader
        self.requests: dict[int, _Request] = {}  # at most one an origin
        self._may_hand_over = False

    def start(self) -> None:
        """A new leader first hears everyone, or rival requests would pass the lead to and fro."""
        leader = self._leader
        leader.driver.call_later(_LEAST_REIGN_SECONDS, leader.if_current(self._allow_hand_over))

    def request(self, origin: int, change: Change) -> None:
        self.requests[origin] = _Request(change)
        self.review()

    def on_tick(self) -> None:
        for request in self.requests.values():
            learner = self._leader.learners.get(request.change.id)
            if learner is None or learner.synced:  # one that is catching up may take its time
                request.ticks += 1
        self.review()

    def review(self) -> None:
        leader = self._leader
        for origin, request in list(self.requests.items()):
            settled = leader.store.tail.membership_zxid <= leader.peer.committed
            if not settled or leader.successor is not None:
                return
            refusal = None
            try:
                if not self._pursue(request.change):
                    continue
            except _Refusal as error:
                if isinstance(error, _NotYet) and request.ticks <= TICKS_PER_TIMEOUT:
                    continue
                refusal = str(error)
            del self.requests[origin]
            leader.answer(origin, Changed(request.change.number, leader.peer.committed, refusal))

    def _pursue(self, change: Change) -> bool:
        """Take the next step towards the goal. Returns whether it has been reached."""
        leader, me = self._leader, self._leader.peer.id
        current = leader.store.tail.membership
        if change.action is Action.TRANSFER:
            if change.id not in current.voters:
                raise _Refusal(f"node {change.id} is not a voter")
            if change.id != me:
                self._require_in_step(change.id)
                self._hand_over(change.id)
            return change.id == me

        wanted = _after(current, change)
        if wanted == current:
            return True
        if change.action is Action.PROMOTE:
            self._require_in_step(change.id)
        live = [id for id in wanted.voters if id == me or leader.counts(id)]
        if len(live) < majority(len(wanted.voters)):
            raise _NotYet(
                f"that would leave no quorum: {len(live)} of {len(wanted.voters)} voters are live"
            )
        if me in wanted.voters:
            leader.propose_membership(wanted)
        else:
            self._hand_over(max(live, key=lambda id: leader.learners[id].acked))
        return False

    def _allow_hand_over(self) -> None:
        self._may_hand_over = True
        self.review()

    def _hand_over(self, heir: int) -> None:
        if self._may_hand_over:
            self._leader.hand_over(heir)

    def _require_in_step(self, id: int) -> None:
        if not self._leader.counts(id):
            raise _NotYet(f"node {id} is not in step with the leader: is it running?")


def _after(current: Membership, change: Change) -> Membership:
    id, retired = change.id, current.retired
    voters, observers = dict(current.voters), dict(current.observers)
    members = current.members
    if id in retired:
        if change.action is not Action.REMOVE:
            raise _Refusal(f"node {id} was removed, and an id is never used again")
    elif change.action is Action.ADD_OBSERVER:
        if members.get(id, change.address) != change.address:
            raise _Refusal(f"node {id} is already a member, at {members[id]}")
        if id not in members:
            if change.address in members.values():
                raise _Refusal(f"another member has the address {change.address}")
            observers[id] = change.address
    elif id not in members:
        raise _Refusal(f"node {id} is not a member")
    elif change.action is Action.PROMOTE:
        voters[id] = members[id]
        observers.pop(id, None)
    else:
        (voters if id in voters else observers).pop(id)
        retired += (id,)
    if not voters:
        raise _Refusal(f"node {id} is the last voter")
    if len(voters) > MAX_VOTERS or len(voters) + len(observers) > MAX_MEMBERS:
        raise _Refusal(f"a cluster has at most {MAX_VOTERS} voters and {MAX_MEMBERS} members")
    return Membership(voters, observers, retired)
