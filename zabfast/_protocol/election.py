"""LOOKING: Fast Leader Election.

Votes rank by (currentEpoch, last logged zxid, id), and a majority of identical votes selects a
candidate. That only makes a good guess; discovery is what makes the choice safe.

Links are ordered, and a node keeps each peer's latest notification for as long as the link lives.
So no vote is ever stale or lost, and there are no rounds and no resends. A node votes only for a
peer that it has a link to, and that votes for itself.
"""

from typing import TYPE_CHECKING, Any

from zabfast._protocol.conduct import Conduct
from zabfast._protocol.mandate import Mandate, mandates_open_to
from zabfast._protocol.messages import Notification, Role

if TYPE_CHECKING:
    from zabfast._protocol.peer import Peer

FINALIZE_SECONDS = 0.003
_SUCCESSOR_TICKS = 2


class Election(Conduct):
    role = Role.LOOKING

    def __init__(self, peer: "Peer", successor: int | None) -> None:
        super().__init__(peer)
        self._successor = successor
        self._drained = False
        self._ticks = 0
        self._finalizing = self._final = False

    def start(self) -> None:
        # A vote advertises the log and the epochs, so they must be durable and stay as they are.
        if self.store.idle:
            self._on_drained()
        else:
            self.store.save(self.if_current(self._on_drained))

    def claims(self) -> dict[str, Any]:
        return {"drained": self._drained, "successor": self._successor}

    def on_news(self, sender: int) -> None:
        self._decide()

    def on_tick(self) -> None:
        self._ticks += 1
        if self._ticks == _SUCCESSOR_TICKS:
            self._successor = None
            self._decide()

    def _on_drained(self) -> None:
        self._drained = True
        self._decide()

    def _on_finalized(self) -> None:
        self._final = True
        self._decide()

    def _decide(self) -> None:
        if not self._drained:
            return
        peer, me = self.peer, self.peer.notification()
        leaders = [id for id, each in peer.heard.items() if self._may_follow(me, each)]
        if leaders:
            peer.follow(max(leaders, key=lambda id: _leader_rank(peer.heard[id])))
            return

        looking = {id: each for id, each in peer.heard.items() if each.drained} | {peer.id: me}
        successor = self._named_successor(me)
        rivals = [
            (each.history, id)
            for id, each in looking.items()
            if id != peer.id and each.vote == id and each.history >= me.history
        ]
        no_better = {id: each for id, each in looking.items() if each.history <= me.history}
        if self._mandate(me, no_better):
            rivals.append((me.history, peer.id))
        rivals = [rival for rival in rivals if successor in (None, rival[1])]
        self.vote = max(rivals)[1] if rivals else None
        peer.announce()
        if self.vote != peer.id:
            return

        backers = {id: each for id, each in no_better.items() if each.vote == peer.id}
        if mandate := self._mandate(me, backers | {peer.id: me}):
            undecided = (peer.heard.keys() & me.membership.voters.keys()) - backers.keys()
            if self._final or successor is not None or not undecided:
                peer.lead(mandate)
            elif not self._finalizing:  # a better vote may be on its way
                self._finalizing = True
                self.driver.call_later(FINALIZE_SECONDS, self.if_current(self._on_finalized))

    def _mandate(self, me: Notification, backers: dict[int, Notification]) -> Mandate | None:
        if self.peer.id not in me.membership.voters:
            return None
        mandates = mandates_open_to(me, self.peer.heard)
        return next((each for each in mandates if each.is_met(me, backers)), None)

    def _named_successor(self, me: Notification) -> int | None:
        """While a leader that handed over names a node within reach, only that node stands."""
        for each in (me, *self.peer.heard.values()):
            if each.successor == self.peer.id or each.successor in self.peer.heard:
                return each.successor
        return None

    def _may_follow(self, me: Notification, other: Notification) -> bool:
        """A leader's own word is enough, since discovery checks it."""
        if other.role is not Role.LEADING or 0 < other.epoch < me.accepted_epoch:
            return False
        if other.established:
            return other.membership.knows(self.peer.id)
        # By the candidate's membership: ours may lack the entry that made us a voter.
        return self.peer.id in other.membership.voters and other.history >= me.history


def _leader_rank(leader: Notification) -> tuple[int, bool, tuple[int, int]]:
    return leader.epoch, leader.established, leader.history
