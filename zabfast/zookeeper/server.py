"""The server: an engine node, the ports that clients use, and the tasks that join them."""

import asyncio
import contextlib
import functools
import logging
import socket
import ssl
from typing import Any, NoReturn, Self, cast

from zabfast import ConfigError, Node, Stopped
from zabfast.zookeeper.config.settings import Address, ServerConfig, format_address
from zabfast.zookeeper.connection.protocol import Connection
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.leader import LeaderDuties
from zabfast.zookeeper.monitoring import words

log = logging.getLogger("zabfast.zookeeper")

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
        self._service = Service(config)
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
            if config.client_address:
                self.client_address = await self._listen(resources, config.client_address, None)
            if config.secure_address:
                tls = config.ssl_context
                self.secure_address = await self._listen(resources, config.secure_address, tls)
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
        self, resources: contextlib.AsyncExitStack, address: Address, tls: ssl.SSLContext | None
    ) -> Address:
        host, port = address
        answer_word = functools.partial(words.answer, self._service)
        try:
            listener = await asyncio.get_running_loop().create_server(
                lambda: cast(asyncio.Protocol, Connection(self._service, answer_word)),
                host or None,
                port,
                backlog=socket.SOMAXCONN,
                ssl=tls,
                ssl_handshake_timeout=_TLS_HANDSHAKE_SECONDS if tls else None,
            )
        except OSError as error:
            raise ConfigError(
                f"cannot listen for clients on {format_address(host or '*', port)}: {error}"
            ) from error
        resources.callback(listener.close)
        bound: Address = listener.sockets[0].getsockname()[:2]
        log.info("listening for %sclients on %s", "TLS " if tls else "", format_address(*bound))
        return bound

    async def _work(self) -> None:
        service = self._service
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._sweep())
                tasks.create_task(self._follow_quorum())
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
        await LeaderDuties(self._service, epoch).run(self._sweep_seconds)

    async def _sweep(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._sweep_seconds)
            self._service.sweep()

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
