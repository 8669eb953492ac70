"""An established epoch: propose, ack, commit, and prove to readers that it is still the latest.

This is the steady state. It takes frames, zxids and numbers, and knows nothing of elections.
"""

from collections import deque
from collections.abc import Mapping

from zabfast._native.broadcast.quorum import Quorum
from zabfast._native.wire.frame import DATA, TRIM, Frame
from zabfast._native.wire.zxid import next_zxid
from zabfast._protocol import messages as m
from zabfast._protocol.context import Context
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.ports import Callback
from zabfast.errors import ProtocolError


class Broadcast:
    """`on_exhausted` is called if the epoch's counter runs out."""

    def __init__(
        self,
        context: Context,
        epoch: int,
        learners: Mapping[int, LearnerHandler],
        on_exhausted: Callback,
    ) -> None:
        self._id, self._driver = context.id, context.driver
        self._log, self._history = context.log, context.history
        self._learners, self._on_exhausted = learners, on_exhausted
        self._now = context.clock.now
        self._epoch, self._durable = epoch, self._log.tail.zxid
        self.closed = False  # to proposals, which their origins will send to the next leader
        self._acks = self._probes = Quorum([context.id])  # until the first `recount`
        self._probe = 0
        self._barriers: deque[tuple[int, int, m.Reply]] = deque()  # (probe, origin, reply)
        self._awaited: deque[tuple[int, Callback]] = deque()
        self._telling = False

    @property
    def progress(self) -> int:
        """How far a quorum has come. It rises even while a voter that is needed catches up."""
        return min(self._acks.reached, self._durable)

    def recount(self) -> None:
        """The voters, or the learners that count, have changed."""
        voters = self._log.tail.membership.voters
        self._acks, self._probes = Quorum(voters), Quorum(voters)
        for learner in self._learners.values():
            if learner.counts:
                self._acks.mark(learner.id, learner.acked)
            learner.feed()
        self._send_probes()
        self._commit(self._acks.mark(self._id, self._durable))

    def forget(self, id: int) -> None:
        self._barriers = deque(each for each in self._barriers if each[1] != id)
        self.recount()

    def when_committed(self, then: Callback) -> None:
        """Call back once the log is committed as far as it reaches now."""
        self._awaited.append((self._log.tail.zxid, then))

    # Proposals

    def on_frame(self, learner: LearnerHandler, frame: Frame) -> None:
        if frame.origin != learner.id or frame.kind not in (DATA, TRIM):
            raise ProtocolError("it forwarded a frame that is not its own")
        self.propose_once(frame)
        learner.awaited = self._log.tail.zxid

    def propose_once(self, frame: Frame) -> None:
        """Propose a session's next frame, and drop any other."""
        # Judged by the whole log, committed or not: all of it will commit if anything later does.
        last = self._log.tail.last_sequence(frame.origin, frame.session)
        if last is None:
            return
        if frame.sequence == last + 1:
            self.propose(frame)
        elif frame.sequence > last and not self.closed:
            raise ProtocolError(f"its frame {frame.sequence} came after frame {last}")

    def propose(self, frame: Frame, *, offer: bool = True) -> None:
        """Without `offer`, the frame is sent only by the next `recount`."""
        if self.closed:
            return
        tail = self._log.tail
        first = next_zxid(tail.zxid, self._epoch, frame.count)
        if not first:
            self._on_exhausted()
            return
        time = max(tail.time, self._now())
        frame = frame.stamp(first, tail.zxid, self._history.committed, time)
        for learner in self._learners.values() if offer else ():
            if learner.is_voter:
                learner.offer(frame)
        self._history.append(frame)

    # Commits

    def on_ack(self, learner: LearnerHandler, zxid: int) -> None:
        learner.on_ack(zxid)
        if learner.counts:
            self._commit(self._acks.mark(learner.id, learner.acked))
        if learner.sent < self._log.tail.zxid:
            learner.feed()
            self._tell_soon()

    def on_durable(self) -> None:
        self._durable = self._log.durable
        self._commit(self._acks.mark(self._id, self._durable))

    def _commit(self, reached: int) -> None:
        # Waiting for our own disk too keeps what it has yet to write within the origins' backlogs.
        committed = min(reached, self._durable)
        if committed <= self._history.committed:
            return
        self._history.commit_to(committed)
        for learner in self._learners.values():
            if not learner.is_voter:
                learner.feed()
            if learner.told < learner.awaited:
                learner.tell(committed)
        self._tell_soon()
        while self._awaited and self._awaited[0][0] <= committed:
            self._awaited.popleft()[1]()

    def _tell_soon(self) -> None:
        """Under load the next proposal carries the commit point, which saves a message."""
        if not self._telling and self._learners:
            self._telling = True
            self._driver.when_idle(self._tell_all)

    def _tell_all(self) -> None:
        self._telling = False
        for learner in self._learners.values():
            learner.tell(self._history.committed)

    # Read barriers

    def on_barrier(self, origin: int, barrier: m.Barrier) -> None:
        # If we still lead, nothing beyond our commit point can have been acknowledged.
        self.confirm(origin, m.Passed(barrier.number, self._history.committed))

    def confirm(self, origin: int, reply: m.Reply) -> None:
        """Answer once a quorum has shown that it had joined no later epoch by now."""
        self._probe += 1
        self._barriers.append((self._probe, origin, reply))
        self._send_probes()

    def on_ack_probe(self, learner: LearnerHandler, number: int) -> None:
        if number > self._probe:
            raise ProtocolError("it answered a probe that was never sent")
        if learner.counts:
            self._pass_barriers(self._probes.mark(learner.id, number))

    def answer(self, origin: int, reply: m.Reply) -> None:
        if origin == self._id:
            self._driver.reply(reply)
        else:
            self._learners[origin].tell(self._history.committed)
            self._learners[origin].send(reply)

    def _send_probes(self) -> None:
        if self._barriers:
            for learner in self._learners.values():
                if learner.counts:
                    learner.send(m.Probe(self._probe))
            self._pass_barriers(self._probes.mark(self._id, self._probe))

    def _pass_barriers(self, confirmed: int) -> None:
        while self._barriers and self._barriers[0][0] <= confirmed:
            _, origin, reply = self._barriers.popleft()
            self.answer(origin, reply)
