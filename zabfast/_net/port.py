"""A node's listening side: it has each connection prove itself, and passes it to a service."""

import asyncio
import errno
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from zabfast._address import join_address, split_address
from zabfast._log import log
from zabfast._net import handshake
from zabfast._net.credentials import Credentials, Purpose
from zabfast._net.handshake import Hello, Speaker
from zabfast._net.link import Link, descriptors_of
from zabfast._net.tasks import Tasks
from zabfast._tcp.errors import describe
from zabfast._tcp.listening import Headroom
from zabfast._tcp.names import Resolver, is_ip, is_loopback
from zabfast._tcp.sockets import Listening, Sockets
from zabfast._tcp.throttle import ThrottledLog
from zabfast.config import Config
from zabfast.errors import ConfigError, ProtocolError

Service = Callable[[Link, Hello], Awaitable[None]]
"""Takes a proven link. If it returns, it has closed the link or keeps it."""

_MAX_STRANGERS = 128  # connections that have yet to prove themselves
_OWN_NAME_SECONDS = 60  # a new pod's name can take half of that to reach every name server
_RETRY_SECONDS = 0.5


class Port:
    def __init__(
        self,
        config: Config,
        sockets: Sockets,
        credentials: Credentials,
        speaker: Speaker,
        patience: float,
        services: Mapping[Purpose, Service],
    ) -> None:
        self._config, self._sockets, self._credentials = config, sockets, credentials
        self._speaker, self._patience, self._services = speaker, patience, services
        self._log, self._tasks = ThrottledLog(log, sockets.time), Tasks()
        self._listening: Listening | None = None
        self._closed = False
        self._strangers: dict[Link, None] = {}  # oldest first
        self._served: dict[Link, None] = {}
        self.address = ""  # with the port as bound
        self.exposed = False  # other machines can reach it

    @property
    def is_open(self) -> bool:
        return self._listening is not None and not self._closed

    async def open(self) -> None:
        address = self._config.bind_address
        host, port = split_address(address)
        resolver, deadline = Resolver(self._sockets), self._sockets.time() + _OWN_NAME_SECONDS
        # A name may be unknown yet, or still lead to the machine's predecessor. But a node
        # without credentials could not listen there anyway.
        may_change = not is_ip(host) and not self._credentials.is_empty
        while not self._listening and not self._closed:
            try:
                self._listen(await resolver.resolve_own(host), host, port)
            except OSError as error:
                problem = f"cannot listen on {address}: {describe(error)}"
                taken = error.errno in (errno.EADDRINUSE, errno.EACCES)
                if taken or not may_change or self._sockets.time() > deadline:
                    raise ConfigError(f"{problem}; {self._remedy(error)}") from None
                self._log.write(f"node {self._config.id} {problem}; it keeps trying")
                await self._sockets.sleep(_RETRY_SECONDS)

    def descriptors(self) -> list[int]:
        own = self._listening.descriptors() if self._listening else []
        return own + descriptors_of((*self._strangers, *self._served))

    def close(self) -> None:
        self._closed = True
        if self._listening:
            self._listening.close()
        for link in (*self._strangers, *self._served):
            link.close("this node has stopped")
        self._tasks.cancel()

    async def wait_closed(self) -> None:
        await self._tasks.wait()

    def _listen(self, ips: list[str], host: str, port: int) -> None:
        config, spell = self._config, self._config.spell
        if self._closed:
            return
        self.exposed = not all(map(is_loopback, ips))
        if self.exposed and self._credentials.is_empty:
            raise ConfigError(
                f"{config.bind_address} is reachable from other machines, so anyone could write"
                f" to this node: set the same {spell('secret')} on every node, or {spell('tls')}"
            )
        if self.exposed and not config.tls:
            _ = self._credentials.self_signed  # now, since it would stall a running node
        self._listening = self._sockets.listen(
            ips, port, partial(Link, self._on_accept), Headroom.PEERS, self._on_no_room
        )
        bound = self._listening.addresses
        self.address = join_address(host, bound[0][1])
        where = " and ".join(join_address(*each) for each in bound)
        log.info("node %d listens for peers on %s", config.id, where)
        is_own_name = not is_ip(host) and host != "localhost"
        if is_own_name and not self.exposed and not self._credentials.is_empty:
            log.warning(
                "here %s means the loopback address %s, so no other machine can dial node %d:"
                " correct /etc/hosts, or set %s",
                *(host, where, config.id, spell("listen")),
            )

    def _remedy(self, error: OSError) -> str:
        if isinstance(error, socket.gaierror):
            return f"correct the name, or bind without it by {self._config.spell('listen')}"
        if error.errno == errno.EADDRINUSE:
            return "stop whatever is using the port, or choose another"
        return f"if others reach it through NAT, bind locally with {self._config.spell('listen')}"

    def _on_no_room(self, who: str, error: BaseException) -> None:
        self._log.write(
            f"node {self._config.id} refused a connection from {who}: {describe(error)}"
        )
        self._drop_a_stranger()  # or idle strangers could keep a peer out

    def _drop_a_stranger(self) -> None:
        if oldest := next(iter(self._strangers), None):
            del self._strangers[oldest]
            oldest.close("too many unproven connections")

    def _on_accept(self, link: Link) -> None:
        if self._closed:
            link.close("this node has stopped")
            return
        if len(self._strangers) >= _MAX_STRANGERS:
            self._drop_a_stranger()
        self._strangers[link] = None
        self._tasks.spawn(self._answer(link))

    async def _answer(self, link: Link) -> None:
        far = link.far_end(self._sockets)
        try:
            async with asyncio.timeout(self._patience):
                steps = handshake.answer(link.channel, self._credentials, far, self._speaker)
                hello, link.version = await link.run(steps)
            self._strangers.pop(link, None)
            self._served[link] = None
            await self._services[hello.purpose](link, hello)
        except (OSError, ProtocolError) as error:
            verb = "dropped" if link in self._served else "refused"
            hung_up = isinstance(error, ConnectionError) and link in self._strangers  # as probes do
            self._log.write(
                f"node {self._config.id} {verb} a connection from {link.ip}: {describe(error)}",
                logging.INFO if hung_up else logging.WARNING,
            )
            link.close(describe(error), flush=True)
        finally:
            self._strangers.pop(link, None)
            self._served.pop(link, None)
