"""LOOKING: Fast Leader Election.

Votes rank by (currentEpoch, last logged zxid, id), and a majority of identical votes selects a
candidate. That only makes a good guess; discovery is what makes the choice safe.

Links are ordered, and a node keeps each peer's latest notification for as long as the link lives.
So no vote is ever lost, and there are no rounds and no resends. A node votes only for a peer that
it has a link to, and that votes for itself.
"""

import enum

from zabfast._protocol import electorate, willingness
from zabfast._protocol.context import Claim, Context
from zabfast._protocol.messages import Notification, Role
from zabfast._protocol.role import Follow, Lead, RoleState

FINALIZE_SECONDS = 0.003
_SUCCESSOR_TICKS = 2


class Phase(enum.Enum):
    DRAINING = enum.auto()
    """A vote advertises the log and the epochs, so first they must be durable."""
    VOTING = enum.auto()
    FINALIZING = enum.auto()
    """It has had a majority, but a better vote may be on its way."""
    FINAL = enum.auto()


class Election(RoleState):
    def __init__(self, context: Context, successor: int | None) -> None:
        super().__init__(context)
        self._phase = Phase.DRAINING
        self._successor = successor
        self._ticks = 0

    def start(self) -> None:
        # It is said even if we follow at once: that is what ends our part in the old epoch.
        may_follow = any(each.role is Role.LEADING for each in self._context.heard.values())
        if may_follow or not self._log.idle:
            self._context.claim(Claim(Role.LOOKING, successor=self._successor))
        if self._log.idle:
            self._enter(Phase.VOTING)
        else:
            self._history.when_durable(self.unless_ended(lambda: self._enter(Phase.VOTING)))

    def on_news(self, sender: int) -> None:
        self._decide()

    def on_tick(self) -> None:
        self._ticks += 1
        if self._ticks == _SUCCESSOR_TICKS:
            self._successor = None
            if self._phase is Phase.DRAINING:  # perhaps for good, if the disk has stalled
                self._context.claim(Claim(Role.LOOKING))
        self._decide()

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self._decide()

    def _decide(self) -> None:
        if self._phase is Phase.DRAINING:
            return
        context, me = self._context, self._context.notification()
        heard = context.heard
        if context.hears_two_clusters:
            heard = {}
        if leaders := [id for id, each in heard.items() if self._may_follow(me, each)]:
            self.end(Follow(max(leaders, key=lambda id: _leader_rank(heard[id]))))
            return

        looking = {id: each for id, each in heard.items() if each.drained}
        rivals = [
            (each.rank, id)
            for id, each in looking.items()
            if each.vote == id and each.rank >= me.rank and not electorate.lacks(each, me.committed)
        ]
        no_better = {id: each for id, each in looking.items() if each.rank <= me.rank}
        # Others who followed a lost leader will soon look too. Not to wait saves a round of votes.
        orphans = {
            id: each
            for id, each in heard.items()
            if not self._ticks and each.role is Role.FOLLOWING and each.vote not in heard
        }
        if self._may_stand(me) and electorate.elects(me, no_better | orphans | {context.id: me}):
            rivals.append((me.rank, context.id))
        successor = self._named_successor()
        rivals = [rival for rival in rivals if successor in (None, rival[1])]
        vote = max(rivals)[1] if rivals else None
        context.claim(Claim(Role.LOOKING, vote, drained=True, successor=self._successor))
        if vote == context.id:
            backers = {id: each for id, each in no_better.items() if each.vote == vote}
            self._count(me, backers, named=successor is not None)

    def _count(self, me: Notification, backers: dict[int, Notification], *, named: bool) -> None:
        context = self._context
        if not electorate.elects(me, backers | {context.id: me}):
            return
        undecided = (context.heard.keys() & me.membership.voters.keys()) - backers.keys()
        if self._phase is Phase.FINAL or named or not undecided:
            self.end(Lead())
        elif self._phase is Phase.VOTING:
            self._phase = Phase.FINALIZING
            finalize = self.unless_ended(lambda: self._enter(Phase.FINAL))
            context.driver.call_later(FINALIZE_SECONDS, finalize)

    def _may_stand(self, me: Notification) -> bool:
        if not me.cluster and any(each.cluster for each in self._context.heard.values()):
            return False  # a seed is within reach, and its history must not be passed over
        return electorate.may_stand(self._context.id, me)

    def _named_successor(self) -> int | None:
        """While a leader that handed over names a node within reach, only that node stands."""
        heard = self._context.heard
        for successor in (self._successor, *(each.successor for each in heard.values())):
            if successor == self._context.id or successor in heard:
                return successor
        return None

    def _may_follow(self, me: Notification, other: Notification) -> bool:
        """A leader's own word is enough, since discovery checks it."""
        if other.role is not Role.LEADING or 0 < other.epoch < me.accepted_epoch:
            return False
        if electorate.lacks(other, me.committed):
            return False
        # Judged by its membership, since ours may lack the entry that admitted us.
        id, membership = self._context.id, other.membership
        if other.established:
            # One that was removed follows to learn of it, unless it is also blank.
            return id in membership.members or (id in membership.retired and me.cluster != 0)
        if other.rank < me.rank or id not in membership.voters:
            return False
        if not membership.is_founded:
            return electorate.would_found(membership, id, me)
        if other.current_epoch or membership.format == 1:
            return electorate.is_pinned(membership, id, me)
        return willingness.may_join(self._log, other)


def _leader_rank(leader: Notification) -> tuple[int, bool, tuple[int, int]]:
    return leader.epoch, leader.established, leader.rank
