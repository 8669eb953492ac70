"""LEADING, until the epoch is established: discovery and synchronisation."""

from typing import TYPE_CHECKING, Any

from zabfast._protocol import messages as m
from zabfast._protocol.conduct import TICKS_PER_TIMEOUT, Conduct
from zabfast._protocol.learner import Learner
from zabfast._protocol.mandate import Mandate
from zabfast.errors import ProtocolError

if TYPE_CHECKING:
    from zabfast._protocol.peer import Peer

_MAX_PATIENCE = 16 * TICKS_PER_TIMEOUT


class Candidate(Conduct):
    """Takes each learner through the handshake, before establishment and after it.

    Each event records what it learned and calls `_advance`, which takes whatever steps have
    become possible. `Leader` adds the broadcast phase.
    """

    role = m.Role.LEADING

    def __init__(self, peer: "Peer", mandate: Mandate) -> None:
        super().__init__(peer)
        self.vote = peer.id
        self.epoch = 0
        self.learners: dict[int, Learner] = {}
        self._mandate = mandate
        self._cluster = self.store.state.cluster or self.driver.random_id()
        self._founders = self.store.state.founders or self.store.tail.membership
        self._accepted = False  # our own acceptedEpoch is durable
        self._promised = False  # a quorum has promised
        self._current = False  # our own currentEpoch is durable
        self._quiet_ticks = 0

    def start(self) -> None:
        self.peer.announce()
        self._advance()

    def stop(self) -> None:
        for learner in self.learners.values():
            learner.close()

    def claims(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "established": self.serving}

    def counts(self, id: int) -> bool:
        """Whether this learner's acks may make a quorum, should it be a voter."""
        learner = self.learners.get(id)
        return learner is not None and learner.synced and self.peer.heard[id].trusted

    def on_news(self, sender: int) -> None:
        news = self.peer.heard.get(sender)
        if (news is None or news.role is m.Role.LOOKING) and sender in self.learners:
            self._drop(sender)
        members = self.store.tail.membership.members
        if news and sender in members and 0 < self.epoch < news.accepted_epoch:
            # It may never lower its promise, so it can join only a later epoch.
            self.peer.look(f"node {sender} has promised a later epoch")
        elif not self._is_backed():
            self.peer.look("too few voters follow")
        else:
            self._advance()

    def on_tick(self) -> None:
        self._quiet_ticks += 1
        if not self.serving and self._quiet_ticks > self.peer.patience:
            # Disks that are slow, and not stalled, would otherwise fail every candidate alike.
            self.peer.patience = min(2 * self.peer.patience, _MAX_PATIENCE)
            self.peer.look("establishing the epoch made no progress")

    def on_message(self, sender: int, message: m.Message) -> None:
        learner = self.learners.get(sender)
        if isinstance(message, m.FollowerInfo):
            if learner:
                self._drop(sender)
            self.learners[sender] = Learner(sender, message, self.store, self.driver)
        elif learner is None:
            return  # left over from a session that has ended
        elif isinstance(message, m.AckEpoch) and learner.informed and not learner.promise:
            if not self._promised and self._is_outranked_by(sender, message):
                self.peer.look(f"node {sender} has a better history")
                return
            learner.promise = message
        elif isinstance(message, m.AckChunk):
            learner.on_ack_chunk()
        elif isinstance(message, m.Ack):
            learner.on_ack(message.zxid)
        elif isinstance(message, m.AckNewLeader) and learner.is_live and not learner.synced:
            learner.on_ack(message.zxid)
            learner.synced = True
            if self.serving:
                self._welcome(learner)
        else:
            raise ProtocolError(f"it sent an unexpected {type(message).__name__}")
        self._quiet_ticks = 0
        self._advance()

    def _advance(self) -> None:
        learners = self.learners.values()
        if not self.epoch and self._is_quorum(self._mandate, list(self.learners)):
            self._choose_epoch()
        if not self._accepted:
            return
        for learner in learners:
            if not learner.informed:
                self._inform(learner)

        if not self._promised:
            # A repeated promise may have been given to a rival that chose the same epoch.
            fresh = [each.id for each in learners if each.promise and each.promise.fresh]
            if not self._is_quorum(self._mandate, fresh):
                return
            self._promised = True
            self.store.adopt_cluster(self._cluster, self._founders)
            self.store.save(
                self.if_current(self._on_current), current_epoch=self.epoch, trusted=True
            )
        for learner in learners:
            if learner.promise and not learner.started and self._may_sync(learner):
                learner.synchronise(learner.promise.logged, self._horizon(learner))
            learner.feed(self._horizon(learner))

        synced = [each.id for each in learners if each.synced]
        if not self.serving and self._current and self._is_quorum(Mandate.MAJORITY, synced):
            self._establish()

    def _choose_epoch(self) -> None:
        state, members = self.store.state, self.store.tail.membership.members
        self.epoch = 1 + max(
            state.accepted_epoch,
            0,
            *(each.info.accepted_epoch for each in self.learners.values()),
            *(each.accepted_epoch for id, each in self.peer.heard.items() if id in members),
        )
        self.store.save(
            self.if_current(self._on_accepted),
            accepted_epoch=self.epoch,
            trusted=state.trusted or self._mandate is Mandate.FOUNDING,
        )

    def _on_accepted(self) -> None:
        self._accepted = True
        self._advance()

    def _on_current(self) -> None:
        self._current = True
        self._advance()

    def _inform(self, learner: Learner) -> None:
        founding = self._mandate is Mandate.FOUNDING and not self.serving
        learner.informed = True
        learner.send(
            m.LeaderInfo(learner.info.session, self.epoch, self._cluster, self._founders, founding)
        )

    def _is_outranked_by(self, id: int, promise: m.AckEpoch) -> bool:
        # With no entries, an epoch that it reached in another cluster says nothing of ours.
        epoch = min(promise.current_epoch, self.peer.heard[id].current_epoch)
        return (epoch, promise.logged) > (self.store.state.current_epoch, self.store.tail.zxid)

    def _may_sync(self, learner: Learner) -> bool:
        return self.serving or learner.id in self.store.tail.membership.voters

    def _horizon(self, learner: Learner) -> int:
        """Only voters see uncommitted frames. So a node learns of its removal once it is final."""
        tail = self.store.tail
        return tail.zxid if learner.id in tail.membership.voters else self.peer.committed

    def _is_quorum(self, mandate: Mandate, others: list[int]) -> bool:
        me, heard = self.peer.notification(), self.peer.heard
        return mandate.is_met(me, {id: heard[id] for id in others} | {self.peer.id: me})

    def _is_backed(self) -> bool:
        if self.serving:
            return self._is_quorum(Mandate.MAJORITY, list(self.learners))
        # One that is looking will follow when it hears that we lead. To give up on a vote that
        # crossed that news would make others waver in turn, under the next candidate.
        history = self.peer.notification().history
        backers = [
            id
            for id, each in self.peer.heard.items()
            if each.vote == self.peer.id
            or (each.role is m.Role.LOOKING and each.history <= history)
        ]
        return self._is_quorum(self._mandate, backers)

    def _drop(self, id: int) -> None:
        self.learners.pop(id).close()

    def _establish(self) -> None:
        raise NotImplementedError

    def _welcome(self, learner: Learner) -> None:
        """Let a synced learner serve."""
        raise NotImplementedError
