"""LEADING, once the epoch is established: broadcast, read barriers and hand-over."""

from collections import deque
from typing import TYPE_CHECKING

from zabfast._native.broadcast.quorum import Quorum
from zabfast._native.wire.frame import MEMBERSHIP, Frame
from zabfast._native.wire.zxid import next_zxid
from zabfast._protocol import messages as m
from zabfast._protocol.candidate import Candidate
from zabfast._protocol.conduct import TICKS_PER_TIMEOUT
from zabfast._protocol.learner import Learner
from zabfast._protocol.mandate import Mandate
from zabfast._protocol.reconfig import Reconfigurer
from zabfast._summary import Membership, encode_membership
from zabfast.errors import ProtocolError

if TYPE_CHECKING:
    from zabfast._protocol.peer import Peer

_HAND_OVER_TICKS = 3
_STALL_TICKS = 2 * TICKS_PER_TIMEOUT


class Leader(Candidate):
    def __init__(self, peer: "Peer", mandate: Mandate) -> None:
        super().__init__(peer, mandate)
        self.inherited = self.store.tail.zxid  # the end of the initial history
        self.successor: int | None = None
        self._reconfigurer = Reconfigurer(self)
        self._durable = self.inherited
        self._acks = self._probes = Quorum([peer.id])  # until `_establish` recounts
        self._probe = 0
        self._barriers: deque[tuple[int, int, m.Passed]] = deque()  # (probe, origin, reply)
        self._telling = False
        self._hand_over_ticks = self._stalled_ticks = self._disk_progress = 0

    # Events

    def submit(self, request: Frame | m.Barrier | m.Change) -> None:
        if isinstance(request, Frame):
            self._propose_once(request)
        else:
            self._on_request(self.peer.id, request)

    def on_frame(self, sender: int, frame: Frame) -> None:
        learner = self.learners.get(sender)
        if learner and learner.synced and self.serving:
            if frame.origin != sender or frame.kind == MEMBERSHIP:
                raise ProtocolError("it forwarded a frame that is not its own")
            if sender in self.store.tail.membership.retired:
                return  # its sequence number is forgotten, so a repeat would pass for new
            self._propose_once(frame)
            learner.awaited = self.store.tail.zxid

    def on_message(self, sender: int, message: m.Message) -> None:
        learner = self.learners.get(sender)
        if not (learner and learner.synced and self.serving):
            super().on_message(sender, message)
        elif type(message) is m.Ack:
            self._on_ack(learner, message.zxid)
        elif isinstance(message, m.AckProbe) and message.number <= self._probe:
            if self.counts(sender):
                self._pass_barriers(self._probes.mark(sender, message.number))
        elif isinstance(message, m.Barrier | m.Change):
            self._on_request(sender, message)
        else:
            super().on_message(sender, message)

    def on_durable(self) -> None:
        if self.serving:
            self._durable = self.store.durable
            self._commit(self._acks.mark(self.peer.id, self._durable))

    def on_news(self, sender: int) -> None:
        super().on_news(sender)
        if self.serving and self.peer.conduct is self:
            if self.counts(sender):  # perhaps only since this news
                self._commit(self._acks.mark(sender, self.learners[sender].acked))
                self._resend_probe(self.learners[sender])
            self._reconfigurer.review()

    def on_tick(self) -> None:
        if not self.serving:
            super().on_tick()
            return
        stalled = not self.store.idle and self.store.progress == self._disk_progress
        self._stalled_ticks = self._stalled_ticks + 1 if stalled else 0
        self._disk_progress = self.store.progress
        self._hand_over_ticks += self.successor is not None
        if self._stalled_ticks >= _STALL_TICKS and len(self.store.tail.membership.voters) > 1:
            self.peer.look("the disk has stalled")
        elif self._hand_over_ticks >= _HAND_OVER_TICKS:
            self.peer.look(f"node {self.successor} did not catch up", successor=self.peer.id)
        else:
            self._reconfigurer.on_tick()

    # Broadcast

    def propose_membership(self, membership: Membership) -> None:
        """It takes effect now: every quorum uses the latest membership in the log."""
        self._propose(encode_membership(membership))
        self._recount()

    def _propose_once(self, frame: Frame) -> None:
        # Judged by the whole log, committed or not: all of it will commit if anything later does.
        last = self.store.tail.last_sequence(frame.origin, frame.incarnation)
        if frame.sequence == last + 1:
            self._propose(frame)
        elif frame.sequence > last and self.successor is None:
            raise ProtocolError(f"its frame {frame.sequence} came after frame {last}")

    def _propose(self, frame: Frame) -> None:
        if self.successor is not None:
            return  # its origin will send it to the next leader
        tail = self.store.tail
        first = next_zxid(tail.zxid, self.epoch, frame.count)
        if not first:
            self.hand_over(self.peer.id)  # for a new epoch, and with it a new counter
            return
        time = max(tail.time, self.driver.wall_microseconds())
        frame = frame.stamp(first, tail.zxid, self.peer.committed, time)
        voters = tail.membership.voters if frame.kind != MEMBERSHIP else ()
        for id, learner in self.learners.items():
            if id in voters:
                learner.offer(frame)
        self.store.append(frame)

    def _on_ack(self, learner: Learner, zxid: int) -> None:
        learner.on_ack(zxid)
        if self.peer.heard[learner.id].trusted:
            self._commit(self._acks.mark(learner.id, learner.acked))
        if learner.sent < self.store.tail.zxid:
            learner.feed(self._horizon(learner))
            self._tell_soon()
        if learner.id == self.successor:
            self._step_down_if_level()

    def _commit(self, reached: int) -> None:
        # Waiting for our own disk too keeps what it has yet to write within the origins' backlogs.
        committed = min(reached, self._durable)
        if committed <= self.peer.committed:
            return
        self.peer.committed = committed
        voters = self.store.tail.membership.voters
        for id, learner in self.learners.items():
            if id not in voters:
                learner.feed(committed)
            if learner.told < learner.awaited:
                learner.tell(committed)
        self._tell_soon()
        if self._reconfigurer.requests:
            self._reconfigurer.review()

    def _tell_soon(self) -> None:
        """Under load the next proposal carries the commit point, which saves a message."""
        if not self._telling and self.learners:
            self._telling = True
            self.driver.when_idle(self._tell_all)

    def _tell_all(self) -> None:
        self._telling = False
        if self.peer.conduct is self:
            for learner in self.learners.values():
                learner.tell(self.peer.committed)

    # Read barriers

    def _on_request(self, origin: int, request: m.Barrier | m.Change) -> None:
        if isinstance(request, m.Change):
            self._reconfigurer.request(origin, request)
            return
        # A quorum that answers a probe sent from now on had joined no later epoch by now,
        # so nothing beyond our commit point can have been acknowledged.
        self._probe += 1
        self._barriers.append((self._probe, origin, m.Passed(request.number, self.peer.committed)))
        for learner in self.learners.values():
            self._resend_probe(learner)
        self._pass_barriers(self._probes.mark(self.peer.id, self._probe))

    def _resend_probe(self, learner: Learner) -> None:
        if self._barriers and learner.synced and learner.id in self.store.tail.membership.voters:
            learner.send(m.Probe(self._probe))

    def _pass_barriers(self, confirmed: int) -> None:
        while self._barriers and self._barriers[0][0] <= confirmed:
            _, origin, reply = self._barriers.popleft()
            self.answer(origin, reply)

    def answer(self, origin: int, reply: m.Passed | m.Changed) -> None:
        if origin == self.peer.id:
            self.driver.reply(reply)
        else:
            self.learners[origin].tell(self.peer.committed)
            self.learners[origin].send(reply)

    # Hand-over

    def best_successor(self) -> int | None:
        able = [id for id in self.store.tail.membership.voters if self.counts(id)]
        return max(able, key=lambda id: (self.learners[id].acked, id), default=None)

    def hand_over(self, successor: int) -> None:
        """Stop proposing, and step down once `successor` has our whole log."""
        if self.successor is None:
            self.successor = successor
            self.driver.when_idle(self.if_current(self._step_down_if_level))

    def _step_down_if_level(self) -> None:
        heir = None if self.successor is None else self.learners.get(self.successor)
        if heir is None:
            self.peer.look("moving to a new epoch", successor=self.peer.id)
        elif heir.acked == self.store.tail.zxid:
            self.peer.look(f"handing over to node {heir.id}", successor=heir.id)

    # Sessions

    def _establish(self) -> None:
        """A quorum holds our whole log under our epoch, which commits all of it."""
        self.serving = True
        self.peer.committed = self.inherited
        self._reconfigurer.start()
        self._recount()
        for learner in self.learners.values():
            if learner.synced:
                self._welcome(learner)
        self._advance()
        self.peer.announce()

    def _welcome(self, learner: Learner) -> None:
        learner.tell(self.peer.committed)
        learner.send(m.UpToDate())
        self._resend_probe(learner)
        self._on_ack(learner, learner.acked)
        self._reconfigurer.review()

    def _drop(self, id: int) -> None:
        super()._drop(id)
        self._acks.mark(id, 0)
        self._barriers = deque(each for each in self._barriers if each[1] != id)
        self._reconfigurer.requests.pop(id, None)

    def _recount(self) -> None:
        """Count afresh, among the voters that the log names now."""
        voters = self.store.tail.membership.voters
        self._acks, self._probes = Quorum(voters), Quorum(voters)
        self._acks.mark(self.peer.id, self._durable)
        for id, learner in self.learners.items():
            if self.counts(id):
                self._acks.mark(id, learner.acked)
            learner.feed(self._horizon(learner))
            self._resend_probe(learner)
        self._pass_barriers(self._probes.mark(self.peer.id, self._probe))
