"""Joins checkpoints, their judging and repairs to the rest of a node."""

from collections.abc import Callable

import msgspec

from zabfast._driver.applier import Applier
from zabfast._driver.checkpoints import Checkpoints
from zabfast._driver.hosted import Hosted
from zabfast._driver.judge import Judge
from zabfast._driver.repair import Donor, Repair
from zabfast._driver.snapshotter import Snapshotter
from zabfast._protocol import messages as m
from zabfast._protocol.broadcast import Broadcast
from zabfast._protocol.context import Context
from zabfast._protocol.leader import Leader
from zabfast._protocol.peer import Peer
from zabfast._storage.snapshot import SnapshotReader, SnapshotWriter
from zabfast._storage.store import Store
from zabfast._summary import encode_entry


class DriftGuard:
    """It does nothing while a member of format 1 is left, which knows none of these messages."""

    def __init__(
        self,
        machine: Hosted,
        store: Store,
        context: Context,
        peer: Peer,
        applier: Applier,
        snapshotter: Snapshotter,
        clock: Callable[[], float],
    ) -> None:
        self._machine, self._store, self._context, self._peer = machine, store, context, peer
        self._applier, self._clock = applier, clock
        id, send = context.id, context.links.send
        self._judge: Judge | None = None
        self._broadcast: Broadcast | None = None  # of the reign that it judges for
        self.repair = Repair(
            id, store, snapshotter, clock, context.driver.random_id, send, self._install
        )
        self.checkpoints = Checkpoints(id, machine, store, self.repair, clock, self._tell_leader)
        self._donor = Donor(store, snapshotter, clock, send, self.checkpoints.is_sound)
        snapshotter.is_disputed = self.checkpoints.is_disputed
        snapshotter.needs_proof = self._needs_proof
        self.is_closing = False
        applier.on_engine_entry = self.checkpoints.on_entry
        applier.on_restored = self.checkpoints.on_replaced

    def on_tick(self) -> None:
        if self._store.applied.membership.format == 1:
            return
        if judge := self._current_judge():
            judge.on_tick(self._machine.changed_at, self.checkpoints.cost)
        self.checkpoints.on_tick()
        self.repair.on_tick(set(self._context.heard))
        self._donor.on_tick()

    def on_message(self, sender: int, message: m.Message) -> None:
        if sender != self._context.id and sender not in self._context.heard:
            return  # it may be of another cluster
        if isinstance(message, m.StateBegin | m.StateChunk):
            self.repair.on_message(sender, message)
        elif sender not in self._store.tail.membership.members:
            return
        elif isinstance(message, m.StateWanted | m.StateNext):
            self._donor.on_message(sender, message)
        elif judge := self._current_judge():
            if isinstance(message, m.Digested):
                judge.on_report(sender, message)
            else:
                judge.wanted = True

    def on_link_down(self, peer: int) -> None:
        self.repair.on_link_down(peer)
        self._donor.on_link_down(peer)

    def stop(self) -> None:
        self.checkpoints.stop()
        self.repair.stop()

    def _needs_proof(self, changed_at: int) -> bool:
        """A voter that is away would copy a drifted snapshot, and then outvote a sound replica."""
        context = self._context
        if self.is_closing or self._store.applied.membership.format == 1:
            return False
        is_away = set(self._voters()) - context.heard.keys() - {context.id}
        return bool(is_away) and self.checkpoints.agreed_at < changed_at

    def _install(self, snapshot: SnapshotWriter, reader: SnapshotReader) -> None:
        self._context.driver.trace("repair")
        self._applier.replace_state(snapshot, reader)
        self.checkpoints.on_replaced()

    def _tell_leader(self, message: m.Message) -> None:
        leader = self._peer.role.leader
        if leader == self._context.id:
            self.on_message(leader, message)
        elif leader is not None:
            self._context.links.send(leader, message)

    def _current_judge(self) -> Judge | None:
        role = self._peer.role
        reign = role.reign if isinstance(role, Leader) and not role.next else None
        broadcast = reign.broadcast if reign else None
        if broadcast is not self._broadcast:
            self._broadcast, self._judge = broadcast, None
            if broadcast:
                self._judge = Judge(self._context.id, self._clock, self._voters, self._propose)
        return self._judge

    def _voters(self) -> list[int]:
        return sorted(self._store.tail.membership.voters)

    def _propose(self, kind: int, payload: msgspec.Struct) -> int:
        assert self._broadcast is not None
        before = self._store.tail.zxid
        self._broadcast.propose(encode_entry(kind, payload))
        return self._store.tail.zxid if self._store.tail.zxid > before else 0
