"""A leader's time in office, from when its epoch is established until it steps down."""

from dataclasses import dataclass

from zabfast._membership import Membership
from zabfast._native.wire.frame import MEMBERSHIP, SESSION
from zabfast._protocol import messages as m
from zabfast._protocol.broadcast import Broadcast
from zabfast._protocol.context import Context
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._protocol.reconfig import Reconfigurer
from zabfast._protocol.role import Look, RoleState
from zabfast._protocol.sponsor import Sponsor
from zabfast._summary import Opening, encode_entry
from zabfast.errors import ProtocolError

_STALL_TICKS = 2 * TICKS_PER_TIMEOUT
_HAND_OVER_TICKS = 3
_LEAST_SECONDS = 0.1


@dataclass
class _HandOver:
    successor: int
    acked: int
    ticks: int = 0
    deadline: int = _HAND_OVER_TICKS

    def lapses_on_tick(self, acked: int) -> bool:
        """A successor that is catching up gets longer. Writes wait meanwhile, so not for ever."""
        self.ticks += 1
        if acked > self.acked:
            self.acked, self.deadline = acked, min(self.ticks + _HAND_OVER_TICKS, _STALL_TICKS)
        return self.ticks >= self.deadline


class Reign:
    """It serves this node and the synced learners. `role` is the leader's, which it may end."""

    def __init__(
        self, context: Context, role: RoleState, epoch: int, learners: dict[int, LearnerHandler]
    ) -> None:
        self._context, self._role, self._learners = context, role, learners
        self._log, self._history, self._driver = context.log, context.history, context.driver
        self.epoch, self.initial_zxid = epoch, self._log.tail.zxid
        # When the counter runs out, the leader hands over to itself, for a new epoch.
        self.broadcast = Broadcast(
            context,
            epoch,
            learners,
            on_exhausted=lambda: self.hand_over(context.id),
            on_clients_frame=lambda frame: self._sponsor.on_frame(frame),
        )
        self.reconfigurer = Reconfigurer(context, self, self.broadcast, learners)
        self._sponsor = Sponsor(context, self.broadcast, role.unless_ended)
        self._hand_over: _HandOver | None = None
        self._has_heard_everyone = False
        self._stalled_ticks = self._progress = 0
        self._driver.call_later(_LEAST_SECONDS, role.unless_ended(self._on_heard_everyone))

    def on_message(self, learner: LearnerHandler, message: m.Message) -> None:
        if type(message) is m.AckProbe:
            self.broadcast.on_ack_probe(learner, message.number)
        else:
            self.on_request(learner.id, message)

    def on_tick(self) -> None:
        """Live links prove nothing: the disks behind them, or our own, may have stalled."""
        waiting = min(self._history.committed, self._log.durable) < self._log.tail.zxid
        progress = self.broadcast.progress
        self._stalled_ticks = (
            self._stalled_ticks + 1 if waiting and progress <= self._progress else 0
        )
        self._progress = progress
        hand_over = self._hand_over
        if self._stalled_ticks >= _STALL_TICKS and len(self._log.tail.membership.voters) > 1:
            self._driver.trace("stalled leader")
            self._role.end(Look("nothing has committed for two timeouts"))
        elif hand_over and hand_over.lapses_on_tick(self._acked_by(hand_over.successor)):
            reason = f"node {hand_over.successor} did not catch up with the leader in time"
            self.reconfigurer.refuse_hand_over(hand_over.successor, reason)
            self._role.end(Look(reason, self._context.id))
        else:
            self.broadcast.tell_all()
            self.reconfigurer.on_tick()
            self._sponsor.on_tick()

    def forget(self, id: int) -> None:
        """That learner has gone."""
        self.reconfigurer.forget(id)
        self.broadcast.forget(id)

    # Requests

    def on_request(self, origin: int, request: m.Message) -> None:
        if isinstance(request, m.Barrier):
            self.broadcast.on_barrier(origin, request)
        elif isinstance(request, m.Change):
            self.reconfigurer.request(origin, request)
        elif isinstance(request, m.ChangeRoll | m.Renew):
            self._sponsor.on_request(origin, request)
        elif isinstance(request, m.OpenSession) and request.opening.owner == origin:
            self._open_session(request.opening)
        else:
            raise ProtocolError(f"it sent an unexpected {type(request).__name__}")

    def _open_session(self, opening: Opening) -> None:
        tail = self._log.tail
        if tail.session_of(opening) is None and opening.owner in tail.membership.members:
            self.broadcast.propose(encode_entry(SESSION, opening))

    def propose_membership(self, membership: Membership) -> None:
        """It takes effect now: every quorum uses the latest membership in the log."""
        self._driver.trace("membership change", membership)
        # Not offered at once, since who may see it depends on what it says.
        self.broadcast.propose(encode_entry(MEMBERSHIP, membership), offer=False)
        self.broadcast.when_committed(self.reconfigurer.review)
        self._context.announce()
        for learner in self._learners.values():
            learner.review_vote()
        self.broadcast.recount()

    # Stepping down

    def best_successor(self) -> int | None:
        able = [each for each in self._learners.values() if each.counts]
        return max(able, key=lambda each: (each.acked, each.id)).id if able else None

    def hand_over(self, successor: int) -> None:
        """Stop proposing, and step down once `successor` has our whole log."""
        if self._hand_over is None:
            self._driver.trace("hand-over", successor)
            self._hand_over = _HandOver(successor, self._acked_by(successor))
            self.broadcast.close(after_ack=self._step_down_if_level)
            self._driver.when_idle(self._role.unless_ended(self._step_down_if_level))

    def hand_over_on_request(self, successor: int) -> None:
        """A new leader first hears everyone, or rival requests would pass the lead to and fro."""
        if self._has_heard_everyone:
            self.hand_over(successor)

    def _on_heard_everyone(self) -> None:
        self._has_heard_everyone = True
        self.reconfigurer.review()

    def _acked_by(self, id: int) -> int:
        return self._learners[id].acked if id in self._learners else 0

    def _step_down_if_level(self) -> None:
        heir = self._learners.get(self._hand_over.successor) if self._hand_over else None
        if heir is None:
            self._role.end(Look("moving to a new epoch", self._context.id))
        elif heir.acked == self._log.tail.zxid:
            self._role.end(Look(f"handing over to node {heir.id}", heir.id))
