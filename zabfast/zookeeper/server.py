"""The server: an engine node, the ports that clients use, and the tasks that join them."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Self, cast

from zabfast import ConfigError, Node, Stopped
from zabfast._log import server_log as log
from zabfast._tcp.errors import describe
from zabfast._tcp.listening import Headroom, Listener, NoRoom
from zabfast._tcp.names import Resolver
from zabfast._tcp.sockets import RealSockets
from zabfast.zookeeper.config.addresses import Address, format_address
from zabfast.zookeeper.config.settings import ServerConfig
from zabfast.zookeeper.connection.protocol import Connection
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.leader import LeaderDuties
from zabfast.zookeeper.membership import Membership
from zabfast.zookeeper.monitoring import words
from zabfast.zookeeper.monitoring.admin import AdminServer

# In the data directory. It tells commands the peer port of a server that was given none.
ADDRESS_FILE = "peer-address"
_TLS_HANDSHAKE_SECONDS = 10


class Server:
    """A ZooKeeper-compatible server on the caller's loop.

    Entering it recovers its data and opens its ports. It does not wait for a quorum.
    """

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        # The addresses in use once started, which tell the port where the config says 0.
        self.client_address: Address | None = None
        self.secure_address: Address | None = None
        self.metrics_address: Address | None = None
        self.admin_address: Address | None = None
        self._service = Service(config)
        self._membership = Membership(self._service)
        self._duties: LeaderDuties | None = None
        self._resources = contextlib.AsyncExitStack()
        self._failure: BaseException | None = None
        # A silent session expires at most three sweeps late: one each for its last request to be
        # touched, for the leader to see that touch, and for the leader to see it run out.
        self._sweep_seconds = min(config.tick_ms, config.session_bounds[0] / 2) / 8000

    @property
    def node(self) -> Node[Any]:
        """The engine's node, for its status and for changes of membership."""
        return self._service.node

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def start(self) -> None:
        config, service = self.config, self._service
        async with contextlib.AsyncExitStack() as resources:
            service.open()
            await resources.enter_async_context(self.node)
            self._note_address()
            resources.push_async_callback(self._membership.close)
            if config.client_address:
                bound = await self._listen(
                    resources, "clients", config.client_address, self._connect
                )
                self.client_address = bound
                service.client_address = config.client_address[0], bound[1]
            if config.secure_address and config.ssl_context:
                self.secure_address = await self._listen(
                    resources,
                    "TLS clients",
                    config.secure_address,
                    self._connect,
                    ssl=config.ssl_context,
                    ssl_handshake_timeout=_TLS_HANDSHAKE_SECONDS,
                )
            if config.admin_address:
                admin = AdminServer(service)
                resources.push_async_callback(admin.exchanges.close)
                self.admin_address = await self._listen(
                    resources, "AdminServer clients", config.admin_address, admin.protocol
                )
            if config.metrics_address:
                # Imported here because prometheus_client costs every other server memory and time.
                from zabfast.zookeeper.monitoring.metrics import serve_metrics

                metrics = serve_metrics(service, config.metrics_address)
                self.metrics_address = await resources.enter_async_context(metrics)
            resources.push_async_callback(_cancel, asyncio.create_task(self._work()))
            self._resources = resources.pop_all()

    async def close(self) -> None:
        """Drop the clients and stop. Their sessions live on, here and on the other servers."""
        await self._resources.aclose()

    async def wait_stopped(self) -> None:
        """Return after `close`. Raise `Stopped` if the server halts by itself."""
        await self.node.wait_stopped()
        if self._failure is not None:
            raise Stopped(f"the server failed: {self._failure!r}") from self._failure

    async def _listen(
        self,
        resources: contextlib.AsyncExitStack,
        whom: str,
        address: Address,
        protocol: Callable[[], asyncio.Protocol],
        **tls: Any,
    ) -> Address:
        host, port = address
        try:
            ips = await Resolver(RealSockets()).resolve_own(host)
            listener = Listener(ips, port, protocol, Headroom.CLIENTS, self._on_refusal, **tls)
        except OSError as error:
            where = format_address(host or "*", port)
            raise ConfigError(f"cannot listen for {whom} on {where}: {describe(error)}") from error
        resources.callback(listener.close)
        where = " and ".join(format_address(*each) for each in listener.addresses)
        log.info("listening for %s on %s", whom, where)
        return listener.addresses[0]

    def _on_refusal(self, who: str, error: BaseException) -> None:
        refusals = self._service.refusals
        if isinstance(error, NoRoom):
            refusals.note("limit", f"refusing a connection from {who}: {error}")
        elif not isinstance(error, ConnectionResetError):  # a load balancer's probe says nothing
            refusals.note("tls", f"refusing {who}: its TLS handshake failed: {error}")

    def _note_address(self) -> None:
        try:
            Path(self.config.node.data_dir, ADDRESS_FILE).write_text(f"{self.node.address}\n")
        except OSError as error:  # a full disk must not stop a server from starting
            log.warning("commands may not find this server by its zoo.cfg: %s", error)

    def _connect(self) -> asyncio.Protocol:
        answer_word = functools.partial(words.answer, self._service)
        connection = Connection(self._service, answer_word, self._membership.reconfigure)
        return cast(asyncio.Protocol, connection)

    async def _work(self) -> None:
        service = self._service
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._sweep())
                tasks.create_task(self._follow_quorum())
                tasks.create_task(self._membership.follow_node())
                tasks.create_task(self.node.while_leader(self._lead))
                await self.node.wait_stopped()
                raise Stopped("the node was closed")
        except* Stopped:
            pass  # the node's own wait_stopped gives the reason
        except* Exception as failures:
            # Without these tasks sessions would never expire, so the server must not go on.
            self._failure = failures.exceptions[0]
            log.error("stopping after an internal error", exc_info=self._failure)
            await self.node.close()
        finally:
            service.shut()

    async def _lead(self, epoch: int) -> NoReturn:
        self._service.leading_since = time.monotonic()
        self._duties = LeaderDuties(self._service, epoch)
        try:
            self._membership.publish()
            self._duties.expire_sessions()  # which starts their timeouts
            await self._duties.reap_containers()
        finally:
            self._service.leading_since = self._duties = None

    async def _sweep(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._sweep_seconds)
            self._service.sweep()
            self._membership.publish()
            if self._duties:
                self._duties.expire_sessions()

    async def _follow_quorum(self) -> NoReturn:
        """Keep clients through an election, but not for long enough to strand them."""
        while True:
            try:
                async with asyncio.timeout(2 * self.config.node.timeout):
                    await self._until_quorum_is(True)
            except TimeoutError:
                log.warning("closing client connections: %s", self.node.status().problem)
                self._service.set_serving(False)
                await self._until_quorum_is(True)
                log.info("the quorum is back: serving clients")
                self._service.set_serving(True)
            await self._until_quorum_is(False)

    async def _until_quorum_is(self, wanted: bool) -> None:
        while (self.node.status().leader is not None) != wanted:
            await self.node.changed()


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
