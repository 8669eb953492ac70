"""One replica of a cluster, on the caller's event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from zabfast import _admin
from zabfast._address import is_wildcard
from zabfast._driver import report, subscription
from zabfast._driver.applier import check_machine
from zabfast._driver.host import Host, RealHost
from zabfast._driver.lifecycle import Lifecycle
from zabfast._driver.replica import Replica
from zabfast._native.wire.batch import Batch
from zabfast._net.link import Link
from zabfast._protocol.leader import Leader
from zabfast._protocol.messages import Action
from zabfast._replicated.dispatch import bind_query, caller, encode_call
from zabfast._summary import check_id
from zabfast.config import Config
from zabfast.errors import ConfigError, OutcomeUnknown, Stopped
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated, keeper_of
from zabfast.status import Stats, Status

if TYPE_CHECKING:
    from numpy.typing import NDArray

M = TypeVar("M", bound=StateMachine | None)
P = ParamSpec("P")
R = TypeVar("R")
Bytes = bytes | bytearray | memoryview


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
        self._replica = await self._lifecycle.open(self.config, self.machine, self._serve_admin)
        self._shorten_hot_calls()

    def _shorten_hot_calls(self) -> None:
        """Spare each of these a Python frame. Overrides are left alone."""
        propose, sync = self._replica.backlog.propose, self._replica.barriers.wait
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
        return self._replica.backlog.propose(data, timeout)

    def propose_many(
        self, entries: "Iterable[Bytes] | NDArray[Any]", timeout: float | None = None
    ) -> asyncio.Future[range]:
        """Replicate all of the entries or none, an array's by row. Gives their zxids."""
        return self._replica.backlog.propose_many(entries, timeout)

    def call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R]:
        """Run a `@command` of a `Replicated` machine on every replica. Gives its result here."""
        return self._replica.backlog.propose(*encode_call(self.machine, command, args, kwargs))

    @property
    def has_room(self) -> bool:
        """Whether the backlog would take the next call, whatever its size."""
        return self._replica.backlog.has_room()

    async def writable(self) -> None:
        """Wait until `has_room`."""
        while not self.has_room:
            self._replica.check_running()
            await self._replica.progress.next()

    # Reading

    def sync(self, timeout: float | None = None) -> asyncio.Future[int]:
        """Wait until this node has applied every write acknowledged anywhere before the call."""
        return self._replica.barriers.wait(timeout)

    @overload
    async def read(
        self, query: Callable[Concatenate[M, ...], R], /, *args: Any, stale: bool, **kwargs: Any
    ) -> R: ...
    @overload
    async def read(
        self, query: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def read(self, query: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """Run a `@query` of a `Replicated` machine here, after a `sync()` unless `stale`."""
        stale = kwargs.pop("stale", False)
        run = bind_query(self.machine, query, args, kwargs)
        self._replica.check_running()
        if not stale:
            await self.sync()
        return run()

    def subscribe(self, after: int = 0) -> AsyncIterator[Batch]:
        """Every committed entry beyond the zxid `after`, in order, or else `Compacted`."""
        return subscription.Subscription(self._replica, _check_zxid(after))

    async def trim(self, zxid: int, timeout: float | None = None) -> None:
        """Let every replica of a plain log forget the entries up to and including `zxid`."""
        if self.machine is not None:
            raise TypeError("a node with a machine compacts its log by itself")
        if _check_zxid(zxid) > self.status().applied and zxid > await self.sync(timeout):
            raise ValueError(f"cannot trim to {zxid:#x}, which is beyond the end of the log")
        await self._replica.backlog.trim(zxid, timeout)

    # Watching

    def status(self) -> Status:
        return report.status(self._replica)

    def stats(self) -> Stats:
        return report.stats(self._replica)

    def changed(self) -> Awaitable[Status]:
        """The first status after this call with another role, leader, epoch or set of members.

        A peer that connects or disconnects counts, and so does stopping.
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
            reign = replica.peer.conduct
            if not (isinstance(reign, Leader) and reign.serving):
                await replica.change.next()
            elif replica.store.applied.zxid < reign.inherited:
                await replica.progress.next()
            else:
                task = asyncio.ensure_future(work(reign.epoch))
                task.add_done_callback(lambda _: replica.change.notify())
                try:
                    while replica.peer.conduct is reign and not (task.done() or replica.stopped):
                        await replica.change.next()
                finally:
                    interrupted = task.cancel()
                    await asyncio.wait([task])
                if not (interrupted and task.cancelled()):
                    return task.result()

    # Membership. A refusal raises NotCommitted, and asking for what already holds succeeds.

    async def add_observer(self, id: int, address: str, timeout: float | None = None) -> None:
        """Admit a newcomer, which starts with `Config(join=True)`."""
        if is_wildcard(address):
            raise ConfigError(f"other nodes cannot reach a newcomer at {address}")
        await self._change(Action.ADD_OBSERVER, id, address, timeout)

    async def promote(self, id: int, timeout: float | None = None) -> None:
        """Make an observer a voter, once it has caught up."""
        await self._change(Action.PROMOTE, id, "", timeout)

    async def remove(self, id: int, timeout: float | None = None) -> None:
        """Remove a member for good. If it is running, it stops."""
        try:
            await self._change(Action.REMOVE, id, "", timeout)
        except (OutcomeUnknown, Stopped):
            if id not in self._replica.store.applied.membership.retired:
                raise

    async def transfer_leadership(self, id: int, timeout: float | None = None) -> None:
        await self._change(Action.TRANSFER, id, "", timeout)

    async def _change(self, action: Action, id: int, address: str, timeout: float | None) -> None:
        replica = self._replica
        check_id(id)
        replica.check_running()
        try:
            async with asyncio.timeout(self.config.call_timeout if timeout is None else timeout):
                zxid = await replica.changes.request(action, id, address)
                while replica.store.applied.zxid < zxid:
                    replica.check_running()
                    await replica.progress.next()
        except TimeoutError:
            problem = report.diagnose(replica)
            raise OutcomeUnknown(f"timed out, and the change may yet happen; {problem}") from None

    async def _next_status(self, before: object) -> Status:
        while _outline(status := self.status()) == before and not self._replica.stopped:
            await self._replica.change.next()
        return status

    async def _serve_admin(self, link: Link) -> None:
        await _admin.serve(self, self._replica, link)


def _outline(status: Status) -> object:
    connected = [id for id, peer in status.peers.items() if peer.connected]
    return status.role, status.leader, status.epoch, status.voters, status.observers, connected


def _check_zxid(zxid: int) -> int:
    if not isinstance(zxid, int) or not 0 <= zxid < 2**63:
        raise ValueError(f"{zxid!r} is not a zxid")
    return zxid
