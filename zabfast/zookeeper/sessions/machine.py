"""The state machine that the engine replicates."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from zabfast import Batch, StateMachine
from zabfast.zookeeper.sessions.snapshot import Snapshot, restore
from zabfast.zookeeper.sessions.state import Listener, State


class Machine(StateMachine):
    """`before_restore` must close the clients' connections: their replies and events are lost."""

    # Version 1 adds the AMEND entry and the SASL, X509 and QUOTAS flags. The entries themselves say
    # which rules apply, so activation changes only what servers may propose.
    machine_version = 1

    def __init__(
        self, listener: Listener | None = None, before_restore: Callable[[], None] = lambda: None
    ) -> None:
        self.state = State(listener)
        self._before_restore = before_restore

    def apply_batch(self, batch: Batch) -> None:
        self.state.apply_batch(batch)

    def snapshot(self) -> Iterator[bytes]:
        return Snapshot(self.state)

    def restore(self, source: BinaryIO) -> None:
        self._before_restore()
        restore(self.state, source)
