"""FOLLOWING or OBSERVING: one session with one leader, from discovery to broadcast."""

from typing import TYPE_CHECKING

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.zxid import show
from zabfast._protocol import messages as m
from zabfast._protocol.conduct import Conduct
from zabfast._protocol.ports import SnapshotWriter
from zabfast.errors import ProtocolError

if TYPE_CHECKING:
    from zabfast._protocol.peer import Peer

_TRUST_BARRIER = 0  # the driver numbers its own barriers from 1


class Follower(Conduct):
    role = m.Role.FOLLOWING

    def __init__(self, peer: "Peer", leader: int, session: int) -> None:
        super().__init__(peer)
        self.vote = self._leader = leader
        self._session = session
        self._info: m.LeaderInfo | None = None
        self._snapshot: SnapshotWriter | None = None
        self._matched = False  # our log is a prefix of the leader's
        self._synced = False  # and reaches NEWLEADER's zxid
        self._acked = 0

    def start(self) -> None:
        self._send(m.FollowerInfo(self._session, self.store.state.accepted_epoch))

    def stop(self) -> None:
        if self._snapshot:
            self._snapshot.discard()

    def submit(self, request: Frame | m.Barrier | m.Change) -> None:
        if isinstance(request, Frame):
            self.driver.send_frame(self._leader, request)
        else:
            self._send(request)

    def on_news(self, sender: int) -> None:
        leader = self.peer.heard.get(self._leader)
        if leader is None or leader.role is not m.Role.LEADING:
            self.peer.look(f"leader {self._leader} {'stepped down' if leader else 'is gone'}")
        elif self._synced:
            self._earn_trust()

    def on_frame(self, sender: int, frame: Frame) -> None:
        if sender != self._leader or self._info is None:
            return
        last = self.store.tail.zxid
        if not self._matched or not frame.continues(last):
            raise ProtocolError(f"proposal {show(frame.first)} does not follow {show(last)}")
        self.store.append(frame)
        if frame.leader_commit > self.peer.committed:
            self.peer.committed = frame.leader_commit

    def on_durable(self) -> None:
        durable = self.store.durable
        if self._matched and durable > self._acked:
            self._acked = durable
            self._send(m.Ack(durable))

    def on_message(self, sender: int, message: m.Message) -> None:
        if sender != self._leader:
            return
        if self._info is None:
            # Whatever comes before our LEADERINFO was meant for an earlier session.
            if isinstance(message, m.LeaderInfo) and message.session == self._session:
                self._promise(message)
            return
        match message:
            case m.Commit() if self._matched and message.zxid <= self.store.tail.zxid:
                self.peer.committed = max(self.peer.committed, message.zxid)
            case m.Probe():
                self._send(m.AckProbe(message.number))
            case m.Passed() if message.number == _TRUST_BARRIER:
                self._trust_as_observer()
            case m.Passed() | m.Changed():
                self.driver.reply(message)
            case m.Diff() | m.Trunc() if not self._matched:
                self._adopt_cluster(self._info)
                self._match(message.zxid)
            case m.Snap() if not self._matched and message.ledger.zxid > self.store.tail.zxid:
                self._adopt_cluster(self._info)
                self._snapshot = self.store.begin_snapshot(message.ledger, message.stateless)
            case m.SnapChunk() if self._snapshot and message.data:
                self._snapshot.write(message.data, self.if_current(self._ack_chunk))
            case m.SnapChunk() if self._snapshot:
                self._snapshot.finish(self.if_current(self._install_snapshot))
            case m.NewLeader() if self._matched and message.zxid == self.store.tail.zxid:
                self._accept_leader(self._info.epoch)
            case m.UpToDate() if self._synced:
                self._serve()
            case _:
                raise ProtocolError(f"the leader sent an unexpected {type(message).__name__}")

    def _promise(self, info: m.LeaderInfo) -> None:
        state, logged = self.store.state, self.store.tail.zxid
        if info.epoch < state.accepted_epoch:
            self.peer.look(f"leader {self._leader} offers an old epoch")
            return
        if logged and info.cluster != state.cluster:
            raise ProtocolError("the leader belongs to another cluster")
        self._info = info
        promise = m.AckEpoch(info.epoch > state.accepted_epoch, state.current_epoch, logged)
        self.store.save(
            self.if_current(lambda: self._send(promise)),
            accepted_epoch=info.epoch,
            # A cluster that is being founded has nothing yet that we could have forgotten.
            trusted=state.trusted or info.founding,
        )
        self.peer.announce()

    def _adopt_cluster(self, info: m.LeaderInfo) -> None:
        state = self.store.state
        if state.cluster != info.cluster and state.current_epoch:
            self.store.save(current_epoch=0, trusted=False)  # they meant something elsewhere
        self.store.adopt_cluster(info.cluster, info.founders)

    def _match(self, shared: int) -> None:
        """Drop what the leader's log lacks. None of that can have been committed."""
        if shared < self.peer.committed or self.store.floor(shared) != shared:
            raise ProtocolError(f"the leader's history does not meet ours at {show(shared)}")
        if shared < self.store.tail.zxid:
            self.store.truncate(shared)
        self._matched, self._acked = True, shared

    def _install_snapshot(self) -> None:
        self.store.keep_snapshot(self._snapshot)
        self._snapshot = None
        self.peer.committed = self.store.tail.zxid
        self._match(self.store.tail.zxid)
        self._ack_chunk()

    def _ack_chunk(self) -> None:
        self._send(m.AckChunk())

    def _accept_leader(self, epoch: int) -> None:
        # The store keeps order, so currentEpoch never reaches the disk before the history does.
        self._synced = True
        self.store.save(current_epoch=epoch, damaged=False)
        self._earn_trust()
        self.store.save(self.if_current(lambda: self._send(m.AckNewLeader(self.store.durable))))

    def _serve(self) -> None:
        self.serving = True
        if not self.store.state.trusted:
            self._send(m.Barrier(_TRUST_BARRIER))

    def _earn_trust(self) -> None:
        """Any promise that this id once made, another voter made too: the candidate.

        So if none of them is beyond this leader's epoch, having synced to the end of its log
        makes up for all that a lost disk forgot.
        """
        state, promises = self.store.state, self.peer.promises
        voters = self.store.tail.membership.voters
        if state.trusted or self.peer.id not in voters:
            return
        others = voters.keys() - {self.peer.id}
        if all(id in promises and promises[id] <= state.current_epoch for id in others):
            self.store.save(trusted=True)
            self.peer.announce()

    def _trust_as_observer(self) -> None:
        """The barrier proved this leader current, and in its log we have never had a vote."""
        # Not "in observers": the entry that admits us may still be uncommitted.
        if self.peer.id not in self.store.tail.membership.voters:
            self.store.save(trusted=True)
            self.peer.announce()

    def _send(self, message: m.Message) -> None:
        self.driver.send(self._leader, message)
