"""Whether writes can commit through this node, and how many more failures they would survive."""

from zabfast._identity import Disk
from zabfast._native.broadcast.quorum import majority
from zabfast._protocol import electorate
from zabfast._protocol.context import Context
from zabfast._protocol.messages import Notification
from zabfast._protocol.peer import Peer
from zabfast._protocol.ports import TICKS_PER_TIMEOUT


class Health:
    """The facts, as of the peers' last heartbeats. `Report` puts them into words."""

    def __init__(self, context: Context, peer: Peer) -> None:
        self._context, self._log, self._peer = context, context.log, peer
        self._missed = 0  # what was committed when this node last got into step
        self._committed = self._quiet_ticks = 0

    def on_step(self) -> None:
        """It has got into step with a leader."""
        self._missed, self._quiet_ticks = self._context.history.committed, 0

    def on_tick(self) -> None:
        committed = self._context.history.committed
        waits = self._committed == committed < self._log.tail.zxid
        self._committed, self._quiet_ticks = committed, self._quiet_ticks + 1 if waits else 0

    @property
    def is_ready(self) -> bool:
        own = self.is_fit(self._context.id) and not self.is_replaying
        return own and not self.is_stuck and not self.lacks_room

    @property
    def is_replaying(self) -> bool:
        return self._log.applied.zxid < self._missed

    @property
    def is_stuck(self) -> bool:
        """Entries have waited for a timeout, and none has committed."""
        return self._quiet_ticks > TICKS_PER_TIMEOUT

    @property
    def lacks_room(self) -> bool:
        """No write could commit without filling a volume whose last room is kept for a trim."""
        context, voters = self._context, self._log.tail.membership.voters
        disks = [news.disk for id, news in context.heard.items() if id in voters]
        disks += [self._log.disk] * (context.id in voters)
        return Disk.FULL in disks and len(disks) - disks.count(Disk.FULL) < majority(len(voters))

    @property
    def tolerance(self) -> int:
        """How many more voters could fail, with writes going on."""
        voters = self._log.tail.membership.voters
        return max(sum(map(self.is_fit, voters)) - majority(len(voters)), 0)

    def is_fit(self, id: int) -> bool:
        """That member is in step with our leader, can write, and votes if it has a seat."""
        role, membership = self._peer.role, self._log.tail.membership
        news = self._news_of(id) if role.serving else None
        if not (news and news.in_step and news.vote == role.leader):
            return False
        seated = id not in membership.seats or electorate.counts(membership, id, news)
        return seated and news.disk is Disk.SOUND

    def _news_of(self, id: int) -> Notification | None:
        context = self._context
        return context.notification() if id == context.id else context.heard.get(id)
