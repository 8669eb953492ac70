"""An established epoch: propose, ack, commit, and prove to readers that it is still the latest.

This is the steady state. It takes frames, zxids and numbers, and knows nothing of elections.
"""

from collections import deque
from collections.abc import Callable

from zabfast._native.broadcast.quorum import Quorum, majority
from zabfast._native.wire.frame import CLIENT_ORIGIN, DATA, TRIM, Frame
from zabfast._native.wire.mark import Mark
from zabfast._native.wire.zxid import next_zxid
from zabfast._protocol import messages as m
from zabfast._protocol.context import Context
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.ports import Callback
from zabfast.errors import ProtocolError

UNWRITTEN_BYTES = 8 << 20  # by which commits may run ahead of the leader's own disk


class Broadcast:
    """`on_exhausted` is called if the epoch's counter runs out."""

    def __init__(
        self,
        context: Context,
        epoch: int,
        learners: dict[int, LearnerHandler],
        on_exhausted: Callback,
        on_clients_frame: Callable[[Frame], None],
    ) -> None:
        self._id, self._driver, self._trace = context.id, context.driver, context.driver.trace
        self._log, self._history = context.log, context.history
        self._learners, self._clock = learners, context.clock
        self._on_exhausted, self._on_clients_frame = on_exhausted, on_clients_frame
        self._epoch = epoch
        self._last = self._durable = self._log.tail.zxid
        self._time = self._log.tail.time
        self._after_ack: Callback | None = None
        self._acks = self._probes = Quorum([context.id])  # until the first `recount`
        self._pairs_commit = False  # this node and any one follower make a quorum
        self._voters_since = 0
        self._told_durable = 0  # as far as any follower may have committed by itself
        self._probe = 0
        self._barriers: deque[tuple[int, int, int, m.Reply]] = deque()  # probe, zxid, origin, reply
        self._awaited: deque[tuple[int, Callback]] = deque()
        self._telling = False

    @property
    def closed(self) -> bool:
        return self._after_ack is not None

    @property
    def progress(self) -> int:
        """How far a quorum and our own disk have come, even while a needed voter catches up."""
        return min(self._acks.reached, self._durable)

    def close(self, after_ack: Callback) -> None:
        """Propose no more. The origins will send their frames to the next leader."""
        self._after_ack = after_ack

    def recount(self) -> None:
        """The voters, or the learners that count, have changed."""
        tail = self._log.tail
        voters, self._voters_since = tail.membership.voters, tail.membership_zxid
        self._acks, self._probes = Quorum(voters), Quorum(voters)
        is_pair = majority(len(voters)) == 2 and self._id in voters
        self._pairs_commit = is_pair and tail.membership.format > 1
        for learner in self._learners.values():
            if learner.counts:
                self._acks.mark(learner.id, learner.acked)
            learner.feed()
        self._send_probes()
        self._commit(self._acks.mark(self._id, self._durable))

    def forget(self, id: int) -> None:
        self._barriers = deque(each for each in self._barriers if each[2] != id)
        self.recount()

    def when_committed(self, then: Callback) -> None:
        """Call back once the log is committed as far as it reaches now."""
        self._awaited.append((self._last, then))

    # Proposals

    def submit_frame(self, frame: Frame) -> None:
        if frame.origin == CLIENT_ORIGIN:
            self._on_clients_frame(frame)
        else:
            self.propose_once(frame)

    def on_frame(self, sender: int, frame: Frame) -> None:
        learner = self._learners.get(sender)
        if learner is None or not learner.synced:
            return
        if frame.origin not in (sender, CLIENT_ORIGIN) or frame.kind not in (DATA, TRIM):
            raise ProtocolError("it forwarded a frame that is not its own")
        self.submit_frame(frame)
        if frame.origin == sender:
            learner.awaited = self._last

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

    def propose(self, frame: Frame, offer: bool = True) -> None:
        """Without `offer`, the frame is sent only by the next `recount`."""
        if self._after_ack is not None:
            return
        first = next_zxid(self._last, self._epoch, frame.count)
        if not first:
            self._on_exhausted()
            return
        self._time = max(self._time, self._clock.now())
        frame = frame.stamp(first, self._last, self._history.committed, self._time)
        self._trace("proposal", frame)
        self._history.append(frame)
        self._last = frame.last
        self._log.flush()  # first, as a learner that a send wakes may take this core
        for learner in self._learners.values():
            if offer and learner.is_voter:
                learner.offer(frame)

    # Commits

    def on_mark(self, sender: int, mark: Mark) -> None:
        learner = self._learners.get(sender)
        if learner is None:
            return  # left over from an attempt that has ended
        learner.on_mark(mark)
        if learner.counts:
            self._commit(self._acks.mark(learner.id, learner.acked))
        if learner.sent < self._last:
            learner.feed()
            self._tell_soon()
        if self._after_ack is not None:
            self._after_ack()

    def on_durable(self) -> None:
        self._durable = self._log.durable
        self._commit(self._acks.mark(self._id, self._durable))
        # Until a change of voters has committed, the entries before it need the old quorum.
        if self._pairs_commit and self._history.committed >= self._voters_since:
            for learner in self._learners.values():
                if learner.counts and learner.told < learner.awaited:
                    told = learner.tell_durable(self._durable)
                    self._told_durable = max(self._told_durable, told)

    def _commit(self, reached: int) -> None:
        if reached > self._durable and self._is_far_behind():
            reached = self._durable
        if reached <= self._history.committed:
            return
        self._history.commit_to(reached)
        for learner in self._learners.values():
            if not learner.is_voter:
                learner.feed()
            if learner.told < learner.awaited or not learner.is_voter:
                learner.tell(reached)
        if reached == self._last:  # or a later commit, or a tick, will see to it
            self._tell_soon()
        if self._barriers:
            self._pass_barriers()
        while self._awaited and self._awaited[0][0] <= reached:
            self._awaited.popleft()[1]()

    def _is_far_behind(self) -> bool:
        """If our disk or our machine is, commits must wait for it, or its backlog has no end."""
        log = self._log
        return log.unwritten_bytes > UNWRITTEN_BYTES or log.applied.zxid < log.cached_after

    def _tell_soon(self) -> None:
        """Under load the next proposal carries the commit point, which saves a message."""
        if not self._telling and self._learners:
            self._telling = True
            self._driver.when_idle(self.tell_all)

    def tell_all(self) -> None:
        self._telling = False
        for learner in self._learners.values():
            learner.tell(self._history.committed)

    # Read barriers

    def on_barrier(self, origin: int, barrier: m.Barrier) -> None:
        # If we still lead, nothing beyond this can have been acknowledged, here or by a follower.
        zxid = max(self._history.committed, self._told_durable)
        self.confirm(origin, m.Passed(barrier.number, zxid), zxid)

    def confirm(self, origin: int, reply: m.Reply, zxid: int = 0) -> None:
        """Answer once `zxid` is committed, and a quorum has shown that it still follows us now."""
        self._probe += 1
        self._barriers.append((self._probe, zxid, origin, reply))
        self._send_probes()

    def on_ack_probe(self, learner: LearnerHandler, number: int) -> None:
        if number > self._probe:
            raise ProtocolError("it answered a probe that was never sent")
        if learner.counts:
            self._probes.mark(learner.id, number)
            self._pass_barriers()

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
            self._probes.mark(self._id, self._probe)
            self._pass_barriers()

    def _pass_barriers(self) -> None:
        while self._barriers:
            probe, zxid, origin, reply = self._barriers[0]
            if probe > self._probes.reached or zxid > self._history.committed:
                return
            self._barriers.popleft()
            self.answer(origin, reply)
