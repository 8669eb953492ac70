"""A follower's or an observer's steady state: log, ack and commit."""

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.mark import ACK, COMMIT, Mark
from zabfast._native.wire.zxid import epoch_of, show
from zabfast._protocol.context import Context
from zabfast.errors import ProtocolError


class Learner:
    """It begins with a log that is a prefix of the leader's."""

    def __init__(self, context: Context, leader: int, epoch: int) -> None:
        self._log, self._history, self._links = context.log, context.history, context.links
        self._leader, self._epoch = leader, epoch
        self._last = self._acked = self._log.tail.zxid
        self._leaders_durable = 0

    def submit_frame(self, frame: Frame) -> None:
        self._links.send_frame(self._leader, frame)

    def on_frame(self, sender: int, frame: Frame) -> None:
        if sender != self._leader:
            return
        if not frame.continues(self._last):
            raise ProtocolError(f"proposal {show(frame.first)} does not follow {show(self._last)}")
        if epoch_of(frame.first) > self._epoch:
            raise ProtocolError(f"proposal {show(frame.first)} is not of epoch {self._epoch}")
        self._history.append(frame)
        self._last = frame.last
        self._history.commit_to(frame.leader_commit)

    def on_mark(self, sender: int, mark: Mark) -> None:
        if sender != self._leader:
            return
        if mark.kind == ACK or mark.zxid > self._last:
            raise ProtocolError(f"the leader sent an unexpected mark at {show(mark.zxid)}")
        if mark.kind == COMMIT:
            self._history.commit_to(mark.zxid)
        else:
            self._leaders_durable = mark.zxid
            self._commit_early()

    def on_durable(self) -> None:
        durable = self._log.durable
        if durable > self._acked:
            self._acked = durable
            self._links.send_mark(self._leader, ACK, durable)
            self._commit_early()

    def _commit_early(self) -> None:
        """The leader will commit what both disks hold when our ack comes. We need not wait."""
        shared = min(self._acked, self._leaders_durable)
        # The leader may not have heard yet that this directory has lost its vote.
        if shared > self._history.committed and not self._log.identity.fault:
            self._history.commit_to(shared)
