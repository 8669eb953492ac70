"""Opening a replica, and closing it gracefully."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from zabfast._driver import forking
from zabfast._driver.host import Host
from zabfast._driver.replica import Replica
from zabfast._net.credentials import Purpose
from zabfast._net.link import Link
from zabfast._storage.files import Directory
from zabfast.config import Config
from zabfast.errors import ConfigError
from zabfast.machine import StateMachine

_SNAPSHOT_SECONDS = 20  # within the half minute that supervisors commonly allow


class Lifecycle:
    replica: Replica

    def __init__(self, host: Host) -> None:
        self._host = host
        self._pid = os.getpid()  # a forked child has nothing of its own to close
        self._janitor: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    async def open(
        self,
        config: Config,
        machine: StateMachine | None,
        serve: Callable[[Replica, Link, Purpose], Awaitable[None]],
    ) -> Replica:
        try:
            return await self._open(config, machine, serve)
        except OSError as error:
            setting = config.spell("data_dir")
            raise ConfigError(f"cannot use {config.data_dir} as {setting}: {error}") from error

    async def _open(
        self,
        config: Config,
        machine: StateMachine | None,
        serve: Callable[[Replica, Link, Purpose], Awaitable[None]],
    ) -> Replica:
        directory = self._host.open_directory(config.data_dir)
        try:
            self.replica = Replica(config, machine, self._host, directory, serve)
        except BaseException:
            await self._host.stop_workers(directory.close)
            raise
        forking.running.add(self.replica)
        self._janitor = asyncio.create_task(self._release_when_stopped(directory))
        try:
            await self.replica.start()
        except BaseException:
            self.replica.stop("the node failed to start")
            await self.wait()
            raise
        return self.replica

    async def close(self) -> None:
        if self._janitor and os.getpid() == self._pid:
            self._closing = self._closing or asyncio.create_task(self._wind_down())
            await self.wait()

    async def wait(self) -> None:
        """Until the port and the directory are free. A stalled disk keeps the directory longer."""
        if self._janitor and os.getpid() == self._pid:
            await asyncio.shield(self._janitor)

    async def _wind_down(self) -> None:
        replica = self.replica
        try:
            for step, seconds in (
                (replica.step_down, replica.config.timeout),
                (replica.leave_snapshot, _SNAPSHOT_SECONDS),
                (replica.flush, replica.config.timeout),
            ):
                with suppress(TimeoutError):
                    await asyncio.wait_for(step(), seconds)
        finally:
            replica.stop(f"node {replica.config.id} is closed")

    async def _release_when_stopped(self, directory: Directory) -> None:
        replica = self.replica

        def unlock() -> None:
            forking.running.discard(replica)
            directory.close()

        try:
            while not replica.stopped:
                await replica.next_change()
        finally:  # also when the loop ends without closing the node
            replica.stop(f"node {replica.config.id} is closed")
            await self._host.stop_workers(unlock)
            await replica.release()
