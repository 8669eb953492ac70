"""The base class of what a node replicates."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from zabfast._native.wire.batch import Batch


class StateMachine(ABC):
    """Define `apply` or `apply_batch`, and `snapshot` and `restore`.

    A machine starts empty. Its methods run on the node's loop, and the same entries must lead
    to the same state on every replica: no clocks, no randomness, no reliance on a set's order.
    """

    fatal: tuple[type[BaseException], ...] = ()
    """Errors of `apply` that might not repeat on other replicas, and so must halt this one."""

    time: float = 0.0
    """The leader's clock for the entries being applied, in seconds since 1970. It never falls."""

    accepts_clients: bool = False
    """A promise that no entry can make `apply_batch` raise. Without it, clients cannot write."""

    machine_version: int = 0
    """The newest version of its behaviour that this code can run. It must run older ones too."""

    active_version: int = 0
    """The version in force for the entries being applied. It is the same on every replica."""

    def activate_version(self, version: int) -> None:  # noqa: B027
        """Called at one entry on every replica, once all members can run `version`.

        `active_version` is still the old one. Any error halts the node.
        """

    def apply(self, zxid: int, data: bytes) -> Any:
        """Apply one entry. The result, or the error, goes to whoever proposed it."""
        raise NotImplementedError

    def apply_batch(self, batch: Batch) -> Sequence[Any] | None:
        """Replaces `apply`. It may return one result an entry. Any error halts the node."""
        raise NotImplementedError

    @abstractmethod
    def snapshot(self) -> bytes | Iterator[bytes]:
        """The state as it is now. An iterator is read in slices while applying goes on."""

    @abstractmethod
    def restore(self, source: BinaryIO) -> None:
        """Replace the whole state with a snapshot's."""

    def state_digest(self) -> bytes | Mapping[str, bytes] | None:
        """Define it to have replicas compared: a hash of the state, or of each named part."""
        return None


class DurableMachine(StateMachine):
    """A machine that keeps its own data on disk, and is not rebuilt at each start.

    It must store each entry's zxid atomically with that entry's changes. `restore` must be atomic
    too. `snapshot` is called only for a peer or a backup, and its iterator is read on a thread.
    """

    activation_zxid: int = 0
    """The zxid of the entry at which `activate_version` is called, which must store it likewise."""

    @abstractmethod
    def last_applied(self) -> int:
        """The zxid of the last entry whose changes its storage holds, or 0."""

    @abstractmethod
    def flush(self) -> None:
        """Make all that was applied survive a power cut, so that the node may drop that log."""
