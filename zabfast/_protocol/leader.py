"""LEADING: establishing an epoch, taking each learner into it, and giving it up again."""

import enum
from collections.abc import Iterable

from msgspec.structs import replace

from zabfast._membership import Membership
from zabfast._native.wire.frame import MEMBERSHIP, SESSION, Frame
from zabfast._protocol import electorate, learner_handler
from zabfast._protocol import messages as m
from zabfast._protocol.broadcast import Broadcast
from zabfast._protocol.context import Claim, Context
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._protocol.reconfig import Reconfigurer
from zabfast._protocol.role import Look, RoleState
from zabfast._summary import Opening, encode_entry
from zabfast.errors import ProtocolError

_MAX_PATIENCE = 16 * TICKS_PER_TIMEOUT
_STALL_TICKS = 2 * TICKS_PER_TIMEOUT
_HAND_OVER_TICKS = 3
_LEAST_REIGN_SECONDS = 0.1

LearnerPhase = learner_handler.Phase


class Phase(enum.IntEnum):
    GATHERING = enum.auto()
    """It waits for FOLLOWERINFO from a quorum, to choose an epoch above all of theirs."""
    PROMISING = enum.auto()
    """Its own promise is on its way to the disk."""
    DISCOVERY = enum.auto()
    """It waits for a quorum of promises."""
    ACCEPTING = enum.auto()
    """It synchronises the voters. Its own currentEpoch is on its way to the disk."""
    SYNCHRONISATION = enum.auto()
    """It waits for ACK-NEWLEADER from a quorum."""
    BROADCAST = enum.auto()


class Leader(RoleState):
    """Each event records what it learned and calls `_advance`, which takes the steps now due."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.leader = context.id
        self.epoch = 0
        self.broadcast: Broadcast | None = None
        self._reconfigurer: Reconfigurer | None = None
        self._phase = Phase.GATHERING
        self._learners: dict[int, LearnerHandler] = {}
        self._successor: int | None = None
        self._settled = False
        self._quiet_ticks = self._hand_over_ticks = self._progress = 0

    def start(self) -> None:
        self._claim()
        self._advance()

    def stop(self) -> None:
        for learner in self._learners.values():
            learner.close()
        self._learners.clear()

    # Events

    def submit(self, request: m.Request) -> None:
        assert self.broadcast is not None
        if isinstance(request, Frame):
            self.broadcast.propose_once(request)
        else:
            self._on_request(self._context.id, request)

    def on_frame(self, sender: int, frame: Frame) -> None:
        learner = self._learners.get(sender)
        if self.broadcast and learner and learner.synced:
            self.broadcast.on_frame(learner, frame)

    def on_message(self, sender: int, message: m.Message) -> None:
        learner, broadcast = self._learners.get(sender), self.broadcast
        if not (broadcast and learner and learner.synced) or type(message) is m.FollowerInfo:
            self._on_handshake(sender, message)
        elif type(message) is m.Ack:
            broadcast.on_ack(learner, message.zxid)
            if sender == self._successor:
                self._step_down_if_level()
        elif type(message) is m.AckProbe:
            broadcast.on_ack_probe(learner, message.number)
        else:
            self._on_request(sender, message)

    def on_durable(self) -> None:
        if self.broadcast:
            self.broadcast.on_durable()

    def on_news(self, sender: int) -> None:
        context = self._context
        news = context.heard.get(sender)
        if sender in self._learners and (news is None or news.role is m.Role.LOOKING):
            self._drop(sender)
        members = self._log.tail.membership.members
        if news and sender in members and 0 < self.epoch < news.accepted_epoch:
            # It may never lower its promise, so it can join only a later epoch.
            self.end(Look(f"node {sender} has promised a later epoch"))
        elif not self._is_backed():
            self.end(Look("too few voters follow"))
        else:
            self._advance()

    def on_tick(self) -> None:
        self._quiet_ticks += 1
        if self.broadcast and self._reconfigurer:
            self._watch_progress(self.broadcast)
            if not self.next:
                self._reconfigurer.on_tick()
        elif self._quiet_ticks > self._context.patience:
            # Disks that are slow, and not stalled, would otherwise fail every candidate alike.
            self._context.patience = min(2 * self._context.patience, _MAX_PATIENCE)
            self.end(Look("establishing the epoch made no progress"))

    # Discovery and synchronisation

    def _on_handshake(self, sender: int, message: m.Message) -> None:
        learner = self._learners.get(sender)
        if isinstance(message, m.FollowerInfo):
            if learner:
                self._drop(sender)
            self._learners[sender] = LearnerHandler(self._context, sender, message)
        elif learner is None:
            return  # left over from an attempt that has ended
        elif isinstance(message, m.AckEpoch) and learner.phase is LearnerPhase.INFORMED:
            mine = self._log.identity.current_epoch, self._log.tail.zxid
            if self._phase is Phase.DISCOVERY and (message.current_epoch, message.logged) > mine:
                self._context.driver.trace("outranked in discovery")
                self.end(Look(f"node {sender} has a better history"))
                return
            learner.phase, learner.promise = LearnerPhase.PROMISED, message
        elif isinstance(message, m.AckChunk):
            learner.on_ack_chunk()
        elif isinstance(message, m.Ack):
            learner.on_ack(message.zxid)
        elif isinstance(message, m.AckNewLeader) and learner.phase is LearnerPhase.LEVEL:
            learner.on_ack(message.zxid)
            learner.phase = LearnerPhase.SYNCED
            if self.broadcast:
                self._welcome(learner)
        else:
            raise ProtocolError(f"it sent an unexpected {type(message).__name__}")
        if not self.broadcast:
            self._quiet_ticks = 0
        self._advance()

    def _advance(self) -> None:
        learners = self._learners.values()
        if self._phase is Phase.GATHERING and self._is_elected_by(learners):
            self._choose_epoch()
        if self._phase < Phase.DISCOVERY:
            return
        for learner in learners:
            if learner.phase is LearnerPhase.CONNECTED:
                self._inform(learner)

        if self._phase is Phase.DISCOVERY:
            # A repeated promise may have been given to a rival that chose the same epoch.
            if not self._is_elected_by(e for e in learners if e.promise and e.promise.fresh):
                return
            self._history.finish_sync(self.epoch)
            self._enter_when_durable(Phase.ACCEPTING, Phase.SYNCHRONISATION)
        self._recount()
        for learner in learners:
            if learner.phase is LearnerPhase.PROMISED and (learner.is_voter or self.broadcast):
                learner.synchronise()
            learner.feed()

        if self._reconfigurer:
            self._reconfigurer.review()
        elif self._phase is Phase.SYNCHRONISATION and self._is_elected_by(
            each for each in learners if each.synced
        ):
            self._establish()

    def _choose_epoch(self) -> None:
        context, listed = self._context, self._log.tail.membership
        if not listed.is_founded:
            self._found()
        self.epoch = 1 + max(
            self._log.identity.accepted_epoch,
            0,
            *(each.info.accepted_epoch for each in self._learners.values()),
            *(each.accepted_epoch for id, each in context.heard.items() if id in listed.members),
        )
        self._history.promise(self.epoch)
        self._enter_when_durable(Phase.PROMISING, Phase.DISCOVERY)

    def _found(self) -> None:
        context, identity = self._context, self._log.identity
        me = context.notification()
        founders = electorate.choose_founders(me, self._with_us(self._learners))
        assert founders is not None
        if identity.founders:  # a seed, whose history begins under its own first version
            listed = context.settings.listed
            observers = {id: at for id, at in listed.observers.items() if id not in founders.seats}
            founders = replace(founders, observers=observers, version=identity.founders.version)
        context.driver.trace("founding", founders)
        alone = len(founders.seats) == 1 and not identity.cluster
        self._history.join(identity.cluster or context.driver.random_id(), founders, alone=alone)

    def _enter_when_durable(self, meanwhile: Phase, phase: Phase) -> None:
        def enter() -> None:
            self._phase = phase
            self._claim()
            self._advance()

        self._phase = meanwhile
        self._history.when_durable(self.unless_ended(enter))

    def _inform(self, learner: LearnerHandler) -> None:
        identity = self._log.identity
        assert identity.founders is not None
        learner.phase = LearnerPhase.INFORMED
        learner.send(
            m.LeaderInfo(learner.info.attempt, self.epoch, identity.cluster, identity.founders)
        )

    def _establish(self) -> None:
        """A quorum holds our whole log under our epoch, which commits all of it."""
        context = self._context
        context.driver.trace("established", self.epoch)
        self._phase, self.serving, self._quiet_ticks = Phase.BROADCAST, True, 0
        self._history.commit_to(self._log.tail.zxid)
        self.broadcast = Broadcast(context, self.epoch, self._learners, self._roll_over)
        self._reconfigurer = Reconfigurer(context, self, self.broadcast, self._learners)
        context.driver.call_later(_LEAST_REIGN_SECONDS, self.unless_ended(self._on_settled))
        self._claim()
        for learner in self._learners.values():
            if learner.synced:
                self._welcome(learner)
        self.broadcast.recount()
        self._advance()

    def _welcome(self, learner: LearnerHandler) -> None:
        learner.tell(self._history.committed)
        learner.send(m.UpToDate())

    def _drop(self, id: int) -> None:
        self._learners.pop(id).close()
        if self.broadcast and self._reconfigurer:
            self._reconfigurer.forget(id)
            self.broadcast.forget(id)
            self.broadcast.recount()

    def _claim(self) -> None:
        me = self._context.id
        self._context.claim(Claim(m.Role.LEADING, me, epoch=self.epoch, established=self.serving))

    # Quorums

    def _recount(self, *, even_if_unchanged: bool = False) -> None:
        """Work out who is a voter and who counts, by the latest membership in the log."""
        membership, changed = self._log.tail.membership, even_if_unchanged
        for id, learner in self._learners.items():
            news, before = self._context.heard[id], (learner.is_voter, learner.counts)
            learner.is_voter = electorate.is_pinned(membership, id, news) and not news.fault
            learner.counts = learner.is_voter and learner.synced and news.sound
            changed |= before != (learner.is_voter, learner.counts)
        if changed and self.broadcast:
            self.broadcast.recount()

    def _with_us(self, ids: Iterable[int]) -> dict[int, m.Notification]:
        context = self._context
        return {id: context.heard[id] for id in ids} | {context.id: context.notification()}

    def _is_elected_by(self, learners: Iterable[LearnerHandler]) -> bool:
        return self._has_quorum(each.id for each in learners)

    def _has_quorum(self, ids: Iterable[int]) -> bool:
        backers = self._with_us(ids)
        me = backers[self._context.id]
        return electorate.may_stand(self._context.id, me) and electorate.elects(me, backers)

    def _is_backed(self) -> bool:
        if self.broadcast:
            return self._has_quorum(self._learners)
        # One that is looking will follow when it hears that we lead. To give up on a vote that
        # crossed that news would make others waver in turn, under the next candidate.
        context = self._context
        history = self._log.identity.current_epoch, self._log.tail.zxid
        return self._has_quorum(
            id
            for id, each in context.heard.items()
            if each.vote == context.id or (each.role is m.Role.LOOKING and each.history <= history)
        )

    # Requests

    def _on_request(self, origin: int, request: m.Message) -> None:
        assert self.broadcast is not None and self._reconfigurer is not None
        if isinstance(request, m.Barrier):
            self.broadcast.on_barrier(origin, request)
        elif isinstance(request, m.Change):
            self._reconfigurer.request(origin, request)
        elif isinstance(request, m.OpenSession) and request.opening.owner == origin:
            self._open_session(self.broadcast, request.opening)
        else:
            raise ProtocolError(f"it sent an unexpected {type(request).__name__}")

    def _open_session(self, broadcast: Broadcast, opening: Opening) -> None:
        tail = self._log.tail
        if tail.session_of(opening) is None and opening.owner in tail.membership.members:
            broadcast.propose(encode_entry(SESSION, opening))

    def propose_membership(self, membership: Membership) -> None:
        """It takes effect now: every quorum uses the latest membership in the log."""
        assert self.broadcast is not None and self._reconfigurer is not None
        self._context.driver.trace("membership change", membership)
        # Not offered at once, since who may see it depends on what it says.
        self.broadcast.propose(encode_entry(MEMBERSHIP, membership), offer=False)
        self.broadcast.when_committed(self._reconfigurer.review)
        self._context.announce()
        self._recount(even_if_unchanged=True)

    # Stepping down

    def best_successor(self) -> int | None:
        able = [each for each in self._learners.values() if each.counts]
        return max(able, key=lambda each: (each.acked, each.id)).id if able else None

    def hand_over(self, successor: int) -> None:
        """Stop proposing, and step down once `successor` has our whole log."""
        if self.broadcast and self._successor is None:
            self._context.driver.trace("hand-over", successor)
            self._successor, self.broadcast.closed = successor, True
            self._context.driver.when_idle(self.unless_ended(self._step_down_if_level))

    def hand_over_when_settled(self, successor: int) -> None:
        """A new leader first hears everyone, or rival requests would pass the lead to and fro."""
        if self._settled:
            self.hand_over(successor)

    def _on_settled(self) -> None:
        self._settled = True
        self._advance()

    def _roll_over(self) -> None:
        self.hand_over(self._context.id)  # for a new epoch, and with it a new counter

    def _step_down_if_level(self) -> None:
        heir = None if self._successor is None else self._learners.get(self._successor)
        if heir is None:
            self.end(Look("moving to a new epoch", self._context.id))
        elif heir.acked == self._log.tail.zxid:
            self.end(Look(f"handing over to node {heir.id}", heir.id))

    def _watch_progress(self, broadcast: Broadcast) -> None:
        """Live links prove nothing: the disks behind them, or our own, may have stalled."""
        waiting = self._history.committed < self._log.tail.zxid
        if not waiting or broadcast.progress > self._progress:
            self._quiet_ticks = 0
        self._progress = broadcast.progress
        self._hand_over_ticks += self._successor is not None
        if self._quiet_ticks >= _STALL_TICKS and len(self._log.tail.membership.voters) > 1:
            self._context.driver.trace("stalled leader")
            self.end(Look("nothing has committed for two timeouts"))
        elif self._hand_over_ticks >= _HAND_OVER_TICKS:
            self.end(Look(f"node {self._successor} did not catch up", self._context.id))
