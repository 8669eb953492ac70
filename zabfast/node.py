"""One replica of a cluster, on the caller's event loop."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import (
    Any,
    overload,
)

from zabfast._admin import server
from zabfast._clients import desk
from zabfast._driver.host import Host, RealHost
from zabfast._driver.lifecycle import Lifecycle
from zabfast._driver.machines import check_machine
from zabfast._driver.replica import Replica
from zabfast._driver.subscription import Subscription
from zabfast._native.wire.batch import Batch
from zabfast._net.credentials import Purpose
from zabfast._net.link import Link
from zabfast._protocol.messages import Action
from zabfast._replicated.dispatch import bind_query
from zabfast.caller import NOT_STARTED, Caller, M, R, Wait, check_zxid
from zabfast.config import Config
from zabfast.errors import OutcomeUnknown, Stopped
from zabfast.replicated import Replicated, keeper_of
from zabfast.status import Stats, Status


class Node(Caller[M]):
    """With no machine, a node is a replicated log that keeps every entry until `trim`."""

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
        self._replica: Replica = NOT_STARTED
        self._encoder, self._call_timeout = machine, config.call_timeout

    # Starting and stopping

    async def start(self) -> None:
        """Recover local state and bind the port. It does not wait for a quorum."""
        if self._lifecycle:
            raise Stopped("a node starts only once: make a new one, with an empty machine")
        self._lifecycle = Lifecycle(self._host)
        self._replica = await self._lifecycle.open(self.config, self.machine, self._serve)
        self._begin(self._replica)

    def _serve(self, replica: Replica, link: Link, purpose: Purpose) -> Awaitable[None]:
        if purpose is Purpose.ADMIN:
            return server.serve(replica, link)
        return desk.serve(replica, self.machine, link)

    async def close(self) -> None:
        """Hand over if leading, then stop. Calls in flight get `OutcomeUnknown`."""
        if self._lifecycle:
            try:
                await self._close_sessions()
            finally:
                await self._lifecycle.close()

    async def wait_stopped(self) -> None:
        """Return once the node is closed, or raise `Stopped` once it has halted."""
        replica = self._replica
        if self._lifecycle:
            await self._lifecycle.wait()
        if replica.halted:
            replica.check_running()

    # The rest of a `Caller`, and trimming

    async def _read(
        self, query: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any], stale: bool
    ) -> R:
        run, timeout = bind_query(self.machine, query, args, kwargs)
        if not stale or not self._replica.has_synced:
            await self.sync(timeout)
        self._replica.check_running()  # a halt since the sync may have left a command half done
        return run(self._replica.now())

    def _waiter(
        self, query: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Wait:
        (run, _), replica = bind_query(self.machine, query, args, kwargs), self._replica

        async def wait(stale: bool, last: object) -> tuple[Any, object]:
            if not stale or not replica.has_synced:
                with suppress(OutcomeUnknown):  # which only a stop can cause
                    await replica.sync(math.inf)
            replica.check_running()
            assert replica.watchers
            return await replica.watchers.wait(run, last)

        return wait

    def _subscribe(self, after: int) -> AsyncIterator[Batch]:
        return Subscription(self._replica, after)

    async def trim(self, zxid: int, timeout: float | None = None) -> None:
        """Let every replica of a plain log forget the entries up to and including `zxid`."""
        if self.machine is not None:
            raise TypeError("a node with a machine compacts its log by itself")
        if check_zxid(zxid) > self._replica.applied and zxid > await self.sync(timeout):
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
