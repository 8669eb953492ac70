"""LEADING: establishing an epoch, and taking each learner into it. `Reign` does the rest."""

import enum
from collections.abc import Iterable

from msgspec.structs import replace

from zabfast._native.wire.mark import Mark
from zabfast._protocol import electorate, learner_handler
from zabfast._protocol import messages as m
from zabfast._protocol.context import Claim, Context
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._protocol.reign import Reign
from zabfast._protocol.role import Look, RoleState
from zabfast.errors import ProtocolError

_MAX_PATIENCE = 16 * TICKS_PER_TIMEOUT

LearnerPhase = learner_handler.Phase


class Phase(enum.IntEnum):
    GATHERING = enum.auto()
    """It waits for FOLLOWERINFO from a quorum, to choose an epoch above all of theirs."""
    SAVING_ACCEPTED_EPOCH = enum.auto()
    DISCOVERY = enum.auto()
    """It waits for a quorum of promises."""
    SAVING_CURRENT_EPOCH = enum.auto()
    """Meanwhile it synchronises the voters."""
    SYNCHRONISATION = enum.auto()
    """It waits for ACK-NEWLEADER from a quorum."""
    BROADCAST = enum.auto()


class Leader(RoleState):
    """Each event records what it learned and calls `_advance`, which takes the steps now due."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.leader = context.id
        self.reign: Reign | None = None
        self._phase = Phase.GATHERING
        self._learners: dict[int, LearnerHandler] = {}
        self._testimonies: dict[int, m.Testimonies] = {}  # by witness, even one that has gone
        self._quiet_ticks = 0
        self._has_history = context.log.durable_identity.current_epoch > 0

    def start(self) -> None:
        self._claim()
        self._advance()

    def stop(self) -> None:
        for learner in self._learners.values():
            learner.close()
        self._learners.clear()

    # Events

    def submit(self, request: m.Request) -> None:
        assert self.reign is not None
        self.reign.on_request(self._context.id, request)

    def on_mark(self, sender: int, mark: Mark) -> None:
        if learner := self._learners.get(sender):
            learner.on_mark(mark)
            self._quiet_ticks = 0
            self._advance()

    def on_message(self, sender: int, message: m.Message) -> None:
        learner = self._learners.get(sender)
        if type(message) is m.Testimonies:
            self._testimonies[sender] = message
            self._pass_on_testimonies(sender, self._learners)
        elif self.reign and learner and learner.synced and type(message) is not m.FollowerInfo:
            self.reign.on_message(learner, message)
        else:
            self._on_handshake(sender, message)

    def on_news(self, sender: int) -> None:
        context = self._context
        news = context.heard.get(sender)
        if sender in self._learners and (news is None or news.role is m.Role.LOOKING):
            self._forget(sender)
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
        if self.reign:
            self._context.clock.lead(self._context.heard)
            self.reign.on_tick()
        elif self._quiet_ticks > self._context.patience:
            # Disks that are slow, and not stalled, would otherwise fail every candidate alike.
            self._context.patience = min(2 * self._context.patience, _MAX_PATIENCE)
            self.end(Look("establishing the epoch made no progress"))

    # Discovery and synchronisation

    def _on_handshake(self, sender: int, message: m.Message) -> None:
        learner = self._learners.get(sender)
        if isinstance(message, m.FollowerInfo):
            if learner:
                self._forget(sender)
            self._learners[sender] = LearnerHandler(self._context, sender, message)
            for witness in self._testimonies:
                self._pass_on_testimonies(witness, [sender])
        elif learner is None:
            return  # left over from an attempt that has ended
        elif isinstance(message, m.AckEpoch) and learner.phase is LearnerPhase.INFORMED:
            mine = self._context.rank
            if self._phase <= Phase.DISCOVERY and (message.current_epoch, message.logged) > mine:
                self._context.driver.trace("outranked in discovery")
                self.end(Look(f"node {sender} has a better history"))
                return
            learner.phase, learner.promise = LearnerPhase.PROMISED, message
        elif isinstance(message, m.AckChunk):
            learner.on_ack_chunk()
        elif isinstance(message, m.AckNewLeader) and learner.phase is LearnerPhase.NEWLEADER_SENT:
            learner.on_ack(message.zxid)
            learner.phase = LearnerPhase.SYNCED
            if self.reign:
                self._welcome(learner)
        else:
            raise ProtocolError(f"it sent an unexpected {type(message).__name__}")
        self._quiet_ticks = 0
        self._advance()

    def _pass_on_testimonies(self, witness: int, subjects: Iterable[int]) -> None:
        """Before NEWLEADER, so no old copy begins an epoch with a node that knows better."""
        told = self._testimonies[witness].of
        for id in told.keys() & subjects:
            self._learners[id].send(told[id])

    def _advance(self) -> None:
        learners = self._learners.values()
        if self._phase is Phase.GATHERING and self._is_elected_by(learners):
            self._choose_epoch()
        # Their promises may be written while ours is: if we crash first, they count for nobody.
        # But a cluster that this directory could still forget must not be spread.
        if self._phase >= Phase.DISCOVERY or (self.epoch and self._has_history):
            for learner in learners:
                if learner.phase is LearnerPhase.CONNECTED:
                    self._inform(learner)
        if self._phase < Phase.DISCOVERY:
            return

        if self._phase is Phase.DISCOVERY:
            # A repeated promise may have been given to a rival that chose the same epoch.
            if not self._is_elected_by(e for e in learners if e.promise and e.promise.fresh):
                return
            self._history.finish_sync(self.epoch)
            self._enter_when_durable(Phase.SAVING_CURRENT_EPOCH, Phase.SYNCHRONISATION)
        changed = [each for each in learners if each.review_vote()]
        if changed and self.reign:
            self.reign.broadcast.recount()
        for learner in learners:
            if learner.phase is LearnerPhase.PROMISED and (learner.is_voter or self.reign):
                learner.synchronise()
            learner.feed()

        if self.reign:
            self.reign.reconfigurer.review()
        elif self._phase is Phase.SYNCHRONISATION and self._is_elected_by(
            each for each in learners if each.synced
        ):
            self._establish()

    def _choose_epoch(self) -> None:
        context, listed = self._context, self._log.tail.membership
        if not listed.is_founded:
            self._found()
        promises = [
            self._log.identity.accepted_epoch,
            *(each.info.accepted_epoch for each in self._learners.values()),
            *(each.accepted_epoch for id, each in context.heard.items() if id in listed.members),
        ]
        self.epoch = max(promises) + 1
        self._history.promise(self.epoch)
        self._enter_when_durable(Phase.SAVING_ACCEPTED_EPOCH, Phase.DISCOVERY)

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
            if phase is Phase.DISCOVERY:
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
        self._phase, self.serving = Phase.BROADCAST, True
        self._history.commit_to(self._log.tail.zxid)
        context.clock.lead(context.heard)
        self.reign = Reign(context, self, self.epoch, self._learners)
        self.stream = self.reign.broadcast
        for learner in self._learners.values():
            if learner.synced:
                self._welcome(learner)
        self._claim()
        self.reign.broadcast.recount()
        self._advance()

    def _welcome(self, learner: LearnerHandler) -> None:
        learner.tell(self._history.committed)
        learner.send(m.UpToDate())

    def _forget(self, id: int) -> None:
        self._learners.pop(id).close()
        if self.reign:
            self.reign.forget(id)

    def _claim(self) -> None:
        me = self._context.id
        self._context.claim(Claim(m.Role.LEADING, me, epoch=self.epoch, established=self.serving))

    # Quorums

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
        if self.reign:
            return self._has_quorum(self._learners)
        # One that is looking will follow when it hears that we lead. To give up on a vote that
        # crossed that news would make others waver in turn, under the next candidate.
        context = self._context
        mine = context.rank
        return self._has_quorum(
            id
            for id, each in context.heard.items()
            if each.vote == context.id or (each.role is m.Role.LOOKING and each.rank <= mine)
        )
