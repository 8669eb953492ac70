"""Opening a replica, closing it gracefully, and keeping a forked child away from it."""

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress

from zabfast._driver import report
from zabfast._driver.host import Host
from zabfast._driver.replica import Replica
from zabfast._native.quorum import majority
from zabfast._net.link import Link
from zabfast._protocol.leader import Leader
from zabfast.config import Config
from zabfast.errors import ConfigError, Stopped
from zabfast.machine import StateMachine

_open: "weakref.WeakSet[Lifecycle]" = weakref.WeakSet()


class Lifecycle:
    replica: Replica

    def __init__(self, host: Host) -> None:
        self._host = host
        self._janitor: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    async def open(
        self,
        config: Config,
        machine: StateMachine | None,
        serve_admin: Callable[[Link], Awaitable[None]],
    ) -> Replica:
        try:
            directory = self._host.open_directory(config.data_dir)
            try:
                self.replica = Replica(config, machine, self._host, directory, serve_admin)
            except BaseException:
                await self._host.stop_workers()
                directory.close()
                raise
        except OSError as error:
            raise ConfigError(f"cannot use {config.data_dir} as data_dir: {error}") from error
        _open.add(self)
        self._janitor = asyncio.create_task(self._release_when_stopped())
        try:
            await self.replica.start()
        except BaseException:
            self.replica.stop("the node failed to start")
            await self.wait()
            raise
        return self.replica

    async def close(self) -> None:
        if self._janitor:
            self._closing = self._closing or asyncio.create_task(self._wind_down())
            await self.wait()

    async def wait(self) -> None:
        """Until the port and the directory are free."""
        if self._janitor:
            await asyncio.shield(self._janitor)

    async def _wind_down(self) -> None:
        replica = self.replica
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(replica.config.timeout):
                    await self._hand_over()
            sealed: asyncio.Future[None] = asyncio.Future()
            replica.handle(replica.store.seal, lambda: sealed.set_result(None))
            assert self._janitor is not None
            await asyncio.wait(
                (sealed, self._janitor),
                timeout=replica.config.timeout,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            replica.stop(f"node {replica.config.id} is closed")

    async def _hand_over(self) -> None:
        """Stay for the election, so that the others need not notice anything missing."""
        replica, me = self.replica, self.replica.config.id
        if report.leader(replica) != me:
            return
        while report.leader(replica) in (None, me) and not replica.stopped:
            voters = replica.store.tail.membership.voters
            if len(voters.keys() & replica.peer.heard.keys()) < majority(len(voters)):
                return  # they will have no quorum whoever leads
            conduct = replica.peer.conduct
            if isinstance(conduct, Leader) and (heir := conduct.best_successor()) is not None:
                replica.handle(conduct.hand_over, heir)
            await replica.change.next()

    async def _release_when_stopped(self) -> None:
        replica = self.replica
        try:
            while not replica.stopped:
                await replica.change.next()
        finally:  # also when the loop ends without closing the node
            replica.stop(f"node {replica.config.id} is closed")
            await self._host.stop_workers()
            await replica.mesh.wait_closed()
            _open.discard(self)
            replica.directory.close()

    def disown(self) -> None:
        """In a forked child, let go of all that belongs to the parent, and touch none of it."""
        replica = self.replica
        reason = "this process is a fork, and a node works only in the process that opened it"
        replica.stopped = Stopped(reason)
        replica.backlog.disown(reason)
        self._janitor = None
        # Pointed at nothing rather than closed, as their owners may yet close them.
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in (*replica.mesh.descriptors(), *replica.directory.descriptors()):
            if fd >= 0:
                os.dup2(nothing, fd, inheritable=False)
        os.close(nothing)


def _after_fork() -> None:
    while _open:
        _open.pop().disown()


os.register_at_fork(after_in_child=_after_fork)
