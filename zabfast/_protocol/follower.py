"""FOLLOWING or OBSERVING: one attempt to keep step with one leader, from discovery to broadcast."""

import enum
from functools import partial

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.mark import Mark
from zabfast._native.wire.zxid import show
from zabfast._protocol import electorate, willingness
from zabfast._protocol import messages as m
from zabfast._protocol.context import Claim, Context
from zabfast._protocol.learner import Learner
from zabfast._protocol.ports import SnapshotWriter
from zabfast._protocol.role import Look, RoleState
from zabfast.errors import OutOfDescriptors, ProtocolError


class Phase(enum.IntEnum):
    DISCOVERY = enum.auto()
    """It has sent FOLLOWERINFO."""
    PROMISED = enum.auto()
    SNAPSHOT = enum.auto()
    """It is being sent one."""
    MATCHED = enum.auto()
    """Its log is a prefix of the leader's."""
    SYNCED = enum.auto()
    """Its log holds the epoch's whole initial history."""


class Follower(RoleState):
    leader: int

    def __init__(self, context: Context, leader: int) -> None:
        super().__init__(context)
        self.leader = leader
        self._phase = Phase.DISCOVERY
        self._attempt = context.driver.random_id()
        self._send = partial(context.links.send, leader)
        self._snapshot_zxid = 0
        self._told: object = None
        self._snapshot: SnapshotWriter | None = None

    def start(self) -> None:
        self._context.claim(Claim(m.Role.FOLLOWING, self.leader))
        self._send(m.FollowerInfo(self._attempt, self._log.identity.accepted_epoch))

    def stop(self) -> None:
        if self._snapshot:
            self._snapshot.discard()

    def submit(self, request: m.Request) -> None:
        self._send(request)

    def on_news(self, sender: int) -> None:
        leader = self._context.heard.get(self.leader)
        if leader is None or leader.role is not m.Role.LEADING:
            self.end(Look(f"leader {self.leader} {'stepped down' if leader else 'is gone'}"))
        elif electorate.lacks(leader, self._context.witness.committed):
            self.end(Look(f"leader {self.leader} lacks a committed entry"))

    def on_tick(self) -> None:
        self._testify()

    def on_frame(self, sender: int, frame: Frame) -> None:
        self._refuse_unmatched(sender, f"proposal {show(frame.first)}")

    def on_mark(self, sender: int, mark: Mark) -> None:
        self._refuse_unmatched(sender, f"a mark at {show(mark.zxid)}")

    def on_message(self, sender: int, message: m.Message) -> None:
        if sender != self.leader:
            return
        phase, last = self._phase, self._log.tail.zxid
        match message:
            case m.LeaderInfo() if phase is Phase.DISCOVERY and message.attempt == self._attempt:
                self._promise(message)
            case _ if not self.epoch:
                pass  # whatever comes before our LEADERINFO was meant for an earlier attempt
            case m.Probe():
                self._send(m.AckProbe(message.number))
            case m.Passed() | m.Changed() | m.Renewed():
                self._context.driver.reply(message)
            case m.Diff() | m.Trunc() if phase is Phase.PROMISED:
                self._match(message.zxid)
            case m.Snap() if phase is Phase.PROMISED and message.summary.zxid > last:
                self._phase, self._snapshot_zxid = Phase.SNAPSHOT, message.summary.zxid
                self._snapshot = self._log.begin_snapshot(message.summary, message.stateless)
            case m.SnapChunk() if self._snapshot:
                self._take_chunk(self._snapshot, message.data)
            case m.NewLeader() if phase is Phase.MATCHED and message.zxid == last:
                self._accept_leader()
            case m.UpToDate() if phase is Phase.SYNCED:
                self.serving = True
                self._context.claim(Claim(m.Role.FOLLOWING, self.leader), in_step=True)
            case _:
                raise ProtocolError(f"the leader sent an unexpected {type(message).__name__}")

    def _refuse_unmatched(self, sender: int, what: str) -> None:
        if sender == self.leader and self.epoch:  # or it was meant for an earlier attempt
            raise ProtocolError(f"{what} came before our logs were matched")

    def _promise(self, info: m.LeaderInfo) -> None:
        identity = self._log.identity
        if info.epoch < identity.accepted_epoch:
            self.end(Look(f"leader {self.leader} offers an old epoch"))
            return
        if not willingness.may_join(self._log, self._context.heard[self.leader]):
            self.end(Look("another cluster has reached this node"))
            return
        if not (info.cluster and info.epoch) or identity.cluster not in (0, info.cluster):
            raise ProtocolError("the leader belongs to another cluster")
        self._phase, self.epoch = Phase.PROMISED, info.epoch
        fresh = info.epoch > identity.accepted_epoch
        promise = m.AckEpoch(fresh, identity.current_epoch, self._log.tail.zxid)
        self._history.join(info.cluster, info.founders)
        self._history.promise(info.epoch)
        self._history.when_durable(self.unless_ended(lambda: self._send(promise)))
        self._testify()

    def _testify(self) -> None:
        witness = self._context.witness
        if self.epoch and witness.outline != self._told:
            self._told = witness.outline
            self._send(witness.testimonies())

    def _match(self, shared: int) -> None:
        """Drop what the leader's log lacks. None of that can have been committed."""
        # Our log holds any commit that it reaches, even one that we know only from hearsay.
        known = self._context.witness.committed
        committed = max(self._history.committed, known if known <= self._log.tail.zxid else 0)
        try:
            if shared < committed or self._log.floor(shared) != shared:
                raise ProtocolError(f"the leader's history does not meet ours at {show(shared)}")
            if shared < self._log.tail.zxid:
                self._context.driver.trace("TRUNC")
                self._history.truncate(shared)
        except OutOfDescriptors:  # both read the log before they change anything
            self.end(Look("the log cannot be opened just now"))
            return
        self._on_matched()

    def _on_matched(self) -> None:
        self._phase = Phase.MATCHED
        self.stream = Learner(self._context, self.leader, self.epoch)

    def _take_chunk(self, snapshot: SnapshotWriter, data: bytes) -> None:
        if data:
            snapshot.write(data, self.unless_ended(lambda: self._send(m.AckChunk())))
        else:
            snapshot.finish(self.unless_ended(lambda: self._install(snapshot)))

    def _install(self, snapshot: SnapshotWriter) -> None:
        self._context.driver.trace("SNAP")
        self._snapshot = None
        self._history.install(snapshot, self._snapshot_zxid)
        self._on_matched()
        self._send(m.AckChunk())

    def _accept_leader(self) -> None:
        # The store keeps order, so currentEpoch never reaches the disk before the history does.
        self._context.driver.trace("NEWLEADER")
        self._phase = Phase.SYNCED
        self._history.finish_sync(self.epoch)
        self._history.when_durable(self.unless_ended(self._ack_new_leader))

    def _ack_new_leader(self) -> None:
        self._send(m.AckNewLeader(self._log.durable))
        self._context.announce()
