"""One replica of a cluster, on the caller's event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    overload,
)

from zabfast._admin.server import serve
from zabfast._driver.host import Host, RealHost
from zabfast._driver.lifecycle import Lifecycle
from zabfast._driver.machines import check_machine
from zabfast._driver.replica import Replica
from zabfast._driver.subscription import Subscription
from zabfast._native.wire.batch import Batch
from zabfast._protocol.messages import Action
from zabfast._replicated.dispatch import bind_query, caller, encode_call
from zabfast.config import Config
from zabfast.errors import Stopped
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated, keeper_of
from zabfast.status import Stats, Status

if TYPE_CHECKING:
    from numpy.typing import NDArray

M = TypeVar("M", bound=StateMachine | None)
P = ParamSpec("P")
R = TypeVar("R")
Bytes = bytes | bytearray | memoryview

if TYPE_CHECKING:

    class Outcome(asyncio.Future[R], Coroutine[Any, Any, R]):
        """A call's future, which `create_task` takes too."""


class _NotStarted:
    """Stands in for the replica, so that the hot calls need no check of their own."""

    def __getattr__(self, name: str) -> Any:
        raise Stopped("the node has not started: use `async with node`, or `await node.start()`")


class Node(Generic[M]):
    """With no machine, a node is a replicated log that keeps every entry until `trim`.

    A `timeout` is in seconds. None means `config.call_timeout`, and `math.inf` waits for ever.
    """

    machine: M

    @overload
    def __init__(self: "Node[None]", config: Config) -> None: ...
    @overload
    def __init__(self, config: Config, machine: M) -> None: ...
    def __init__(self, config: Config, machine: Any = None) -> None:
        if machine is not None:
            check_machine(machine)
        if isinstance(machine, Replicated):
            keeper_of(machine).adopt()
        self.config, self.machine = config, machine
        self._host: Host = RealHost()
        self._lifecycle: Lifecycle | None = None
        self._replica: Replica = _NotStarted()  # type: ignore[assignment]

    # Starting and stopping

    async def start(self) -> None:
        """Recover local state and bind the port. It does not wait for a quorum."""
        if self._lifecycle:
            raise Stopped("a node starts only once: make a new one, with an empty machine")
        self._lifecycle = Lifecycle(self._host)
        self._replica = await self._lifecycle.open(self.config, self.machine, serve)
        self._shorten_hot_calls()

    def _shorten_hot_calls(self) -> None:
        """Spare each of these a Python frame. Overrides are left alone."""
        propose, sync = self._replica.propose, self._replica.sync
        call = caller(self.machine, propose)
        for name, native in ("propose", propose), ("call", call), ("sync", sync):
            if getattr(type(self), name) is getattr(Node, name):
                vars(self)[name] = native

    async def close(self) -> None:
        """Hand over if leading, then stop. Calls in flight get `OutcomeUnknown`."""
        if self._lifecycle:
            await self._lifecycle.close()

    async def wait_stopped(self) -> None:
        """Return once the node is closed, or raise `Stopped` once it has halted."""
        replica = self._replica
        if self._lifecycle:
            await self._lifecycle.wait()
        if replica.halted:
            replica.check_running()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    # Writing

    def propose(self, data: Bytes, timeout: float | None = None) -> asyncio.Future[Any]:
        """Replicate an entry. Gives `apply`'s result on this node, or the zxid with no machine.

        The entry takes its place in the order now, whether or not the result is awaited.
        """
        return self._replica.propose(data, timeout)

    def propose_many(
        self, entries: "Iterable[Bytes] | NDArray[Any]", timeout: float | None = None
    ) -> asyncio.Future[range]:
        """Replicate all of the entries or none, an array's by row. Gives their zxids."""
        return self._replica.propose_many(entries, timeout)

    @overload
    def call(
        self,
        command: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> "Outcome[R]": ...
    @overload
    def call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Outcome[R]": ...
    def call(self, command: Callable[..., R], /, *args: Any, **kwargs: Any) -> "Outcome[R]":
        """Run a `@command` of a `Replicated` machine on every replica. Gives its result here."""
        data, timeout = encode_call(self.machine, command, args, kwargs)
        return cast("Outcome[R]", self._replica.propose(data, timeout))

    @property
    def has_room(self) -> bool:
        """Whether the backlog would take the next call, whatever its size."""
        return self._replica.has_room()

    async def writable(self) -> None:
        """Wait until `has_room`."""
        while not self.has_room:
            await self._replica.next_progress()

    # Reading

    def sync(self, timeout: float | None = None) -> asyncio.Future[int]:
        """Wait until this node has applied every write acknowledged anywhere before the call."""
        return self._replica.sync(timeout)

    @overload
    async def read(
        self, query: Callable[Concatenate[M, ...], R], /, *args: Any, stale: bool, **kwargs: Any
    ) -> R: ...
    @overload
    async def read(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> R: ...
    @overload
    async def read(
        self, query: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def read(self, query: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """Run a `@query` of a `Replicated` machine here, after a `sync()` unless `stale`."""
        stale = kwargs.pop("stale", False)
        run, timeout = bind_query(self.machine, query, args, kwargs)
        self._replica.check_running()
        if not stale or not self._replica.has_synced:
            await self.sync(timeout)
        return run(self._replica.now())

    def subscribe(self, after: int = 0) -> AsyncIterator[Batch]:
        """Every committed entry beyond the zxid `after`, in order, or else `Compacted`.

        A position that this log has never held is a ValueError.
        """
        return Subscription(self._replica, _check_zxid(after))

    async def trim(self, zxid: int, timeout: float | None = None) -> None:
        """Let every replica of a plain log forget the entries up to and including `zxid`."""
        if self.machine is not None:
            raise TypeError("a node with a machine compacts its log by itself")
        if _check_zxid(zxid) > self._replica.applied and zxid > await self.sync(timeout):
            raise ValueError(f"cannot trim to {zxid:#x}, which is beyond the end of the log")
        await self._replica.trim(zxid, timeout)

    # Watching

    @property
    def address(self) -> str:
        """Where the peer port is bound. It tells the port if the config says 0."""
        return self._replica.address

    def now(self) -> float:
        """Replicated time, in seconds since 1970: about what an entry proposed now would carry."""
        return self._replica.now()

    def status(self) -> Status:
        return self._replica.status()

    def stats(self) -> Stats:
        return self._replica.stats()

    def changed(self) -> Awaitable[Status]:
        """The first status after this call with another role, leader, epoch or set of members.

        A peer that connects or disconnects counts, and so do a change of `ready` and stopping.
        """
        self._replica.check_running()
        return self._next_status(_outline(self.status()))

    async def while_leader(self, work: Callable[[int], Awaitable[R]]) -> R:
        """Run `work(epoch)` whenever this node leads, and cancel it when that ends.

        It starts once all earlier epochs are applied. The epoch is a fencing token. When `work`
        returns or raises by itself, so does this.
        """
        replica = self._replica
        while True:
            replica.check_running()
            reign = replica.reign()
            if reign is None:
                await replica.next_change()
            elif replica.applied < reign.initial_zxid:
                await replica.next_progress()
            else:
                task = asyncio.ensure_future(work(reign.epoch))
                try:
                    while replica.reign() is reign and not task.done():
                        await _either(task, replica.next_change())
                finally:
                    interrupted = task.cancel()
                    await asyncio.wait([task])
                if not (interrupted and task.cancelled()):
                    return task.result()

    # Membership. A refusal raises NotCommitted, and asking for what already holds succeeds.

    async def add_observer(self, id: int, address: str, timeout: float | None = None) -> None:
        """Admit a newcomer, which starts with `Config(join=True)`."""
        await self._replica.change(Action.ADD_OBSERVER, id, address, timeout)

    async def promote(self, id: int, timeout: float | None = None) -> None:
        """Make an observer a voter, once it has caught up."""
        await self._replica.change(Action.PROMOTE, id, "", timeout)

    async def remove(self, id: int, timeout: float | None = None) -> None:
        """Remove a member. If it is running, it stops."""
        await self._replica.change(Action.REMOVE, id, "", timeout)

    async def transfer_leadership(self, id: int, timeout: float | None = None) -> None:
        await self._replica.change(Action.TRANSFER, id, "", timeout)

    async def _next_status(self, before: object) -> Status:
        while _outline(status := self.status()) == before and not self._replica.stopped:
            await self._replica.next_change()
        return status


async def _either(task: asyncio.Future[Any], change: asyncio.Future[None]) -> None:
    try:
        await asyncio.wait((task, change), return_when=asyncio.FIRST_COMPLETED)
    finally:
        change.cancel()


def _outline(status: Status) -> object:
    connected = [id for id, peer in status.peers.items() if peer.connected]
    members = status.voters, status.observers, status.vacant
    return status.role, status.leader, status.epoch, members, connected, status.ready


def _check_zxid(zxid: int) -> int:
    if not isinstance(zxid, int) or not 0 <= zxid < 2**63:
        raise ValueError(f"{zxid!r} is not a zxid")
    return zxid
