"""One live link to each other node, kept up by dialling from both ends."""

import asyncio
import errno
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, Protocol

from zabfast._address import split_address
from zabfast._identity import Introduction
from zabfast._net.handshake import (
    Credentials,
    Hello,
    Purpose,
    Speaker,
    Verdict,
    exchange_verdicts,
    node_hello,
    quote,
)
from zabfast._net.link import Link, describe
from zabfast.config import Config
from zabfast.errors import ConfigError, ProtocolError

log = logging.getLogger("zabfast")

_MAX_STRANGERS = 128  # connections that have yet to prove themselves
_FIRST_RETRY_SECONDS = 0.01
_YOUNG_SECONDS = 1.0  # a link that dies sooner counts as one more failed attempt


class Listener(Speaker, Protocol):
    def meet(self, peer: int, other: Introduction) -> str | None:
        """Hear what a node says that meant to reach us. Gives the reason to refuse it, if any."""

    def prefers(self, peer: int, newcomer: Introduction) -> bool: ...
    def is_clone(self, peer: int, newcomer: Introduction) -> bool: ...
    async def is_alive(self, peer: int) -> bool:
        """Whether the process behind that peer's link answers, before the link closes."""

    def on_clone(self) -> None: ...
    def on_peer_down(self, peer: int) -> None: ...
    def on_link_up(self, peer: int) -> None: ...
    def on_link_down(self, peer: int) -> None: ...
    def on_data(self, peer: int, link: Link) -> None: ...


@dataclass(frozen=True)
class _Origin:
    hello: Hello
    dialler: int
    time: float


class Mesh:
    def __init__(
        self,
        config: Config,
        loop: asyncio.AbstractEventLoop,
        random: Random,
        listener: Listener,
        serve_admin: Callable[[Link], Awaitable[None]],
    ) -> None:
        self._config, self._loop, self._random = config, loop, random
        self._listener, self._serve_admin = listener, serve_admin
        self._credentials = Credentials(config.secret, config.tls)
        self._patience = min(2 * config.timeout, 10)  # for connecting and the handshake
        self._server: asyncio.Server | None = None
        self._closed = False
        self._addresses: Mapping[int, str] = {}
        self._origins: dict[int, _Origin] = {}
        self._dialling: set[int] = set()
        self._delays: dict[int, float] = {}  # before the next attempt to dial
        self._strangers: dict[Link, None] = {}  # oldest first
        self._admins: set[Link] = set()
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._refusals: dict[int, str] = {}  # the latest that was logged, for each id
        self.links: dict[int, Link] = {}
        self.problems: dict[int, str] = {}  # why there is no link
        self.address = ""  # as bound
        self.exposed = False  # other machines can reach it

    async def bind(self) -> None:
        config, loop = self._config, self._loop
        host, port = split_address(config.bind_address)
        try:
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            hosts = sorted({str(each[4][0]) for each in found})
            self.exposed = not all(ipaddress.ip_address(each).is_loopback for each in hosts)
            if self.exposed and not (config.secret or config.tls):
                raise ConfigError(
                    f"{config.bind_address} is reachable from other machines, so anyone could"
                    " write to this node: give every node the same secret=, or tls="
                )
            context = self._credentials.server_context
            self._server = await loop.create_server(
                partial(Link, self._on_accept),
                hosts,
                port,
                ssl=context,
                ssl_handshake_timeout=self._patience if context else None,
            )
            port = port or self._server.sockets[0].getsockname()[1]
            self.address = f"{config.bind_address.rpartition(':')[0]}:{port}"
        except OSError as error:
            remedy = (
                "stop whatever is using the port, or choose another"
                if error.errno == errno.EADDRINUSE
                else "if this machine is reached through NAT, set listen= to a local address"
            )
            raise ConfigError(
                f"cannot listen on {config.bind_address}: {describe(error)}; {remedy}"
            ) from None

    def reach(self, addresses: Mapping[int, str]) -> None:
        """Dial these nodes from now on. Any other that proves itself may still dial us."""
        self._addresses = addresses
        for peer in addresses:
            self._keep_dialling(peer)

    def close_silent(self, ticks: int) -> None:
        """Silence is counted in ticks, so a stall of our own never condemns a peer."""
        for link in list(self.links.values()):
            link.silent_ticks += 1
            if link.silent_ticks > ticks:
                link.close(f"silent for {self._config.timeout:g} s")

    def descriptors(self) -> list[int]:
        links = (*self.links.values(), *self._strangers, *self._admins)
        sockets = [link.transport.get_extra_info("socket") for link in links if not link.closed]
        sockets += self._server.sockets if self._server else ()
        return [each.fileno() for each in sockets if each is not None]

    def close(self) -> None:
        self._closed = True
        if self._server:
            self._server.close()
            self._server = None
        for link in (*self.links.values(), *self._strangers, *self._admins):
            link.close("this node has stopped")
        for task in self._tasks:
            task.cancel()

    async def wait_closed(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    def _lacks(self, peer: int) -> bool:
        return peer in self._addresses and peer not in self.links and self._server is not None

    def _keep_dialling(self, peer: int) -> None:
        if self._lacks(peer) and peer not in self._dialling:
            self._dialling.add(peer)
            self._spawn(self._dial(peer))

    async def _dial(self, peer: int) -> None:
        while True:
            delay = self._delays.get(peer, 0)
            await self._sleep(delay * self._random.uniform(0.5, 1))
            if not self._lacks(peer):
                self._dialling.remove(peer)
                return
            self._delays[peer] = min(max(2 * delay, _FIRST_RETRY_SECONDS), self._config.timeout / 2)
            try:
                async with asyncio.timeout(self._patience):
                    await self._dial_once(peer, self._addresses[peer])
            except (OSError, UnicodeError, ProtocolError) as error:
                if peer not in self.links:
                    alarming = not isinstance(error, ConnectionError)
                    self._note(peer, describe(error), alarming=alarming)
                if isinstance(error, ConnectionRefusedError):
                    self._listener.on_peer_down(peer)

    async def _dial_once(self, peer: int, address: str) -> None:
        mine = node_hello(self._listener, Purpose.PEER, peer)
        link, hello = await self._credentials.dial(address, mine, self._loop)
        self._strangers[link] = None
        try:
            if hello.node != peer:
                raise ProtocolError(f"{address} is node {hello.node}")
            await self._admit(link, hello, self._config.id)
        except BaseException:
            link.close("it was refused", flush=True)
            raise
        finally:
            self._strangers.pop(link, None)

    async def _sleep(self, seconds: float) -> None:
        """On the node's own timers, which the simulator can pause."""
        woken = asyncio.Event()
        timer = self._loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()

    def _on_accept(self, link: Link) -> None:
        if self._closed:
            link.close("this node has stopped")
            return
        if len(self._strangers) >= _MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.close("too many unproven connections")
        self._strangers[link] = None
        self._spawn(self._answer(link))

    async def _answer(self, link: Link) -> None:
        try:
            async with asyncio.timeout(self._patience):
                hello = await self._credentials.answer(link, self._listener)
                if hello.purpose is Purpose.PEER:
                    await self._admit(link, hello, hello.node)
                    return
        except (OSError, ProtocolError) as error:
            log.debug("node %d refused a connection: %s", self._config.id, describe(error))
            link.close(describe(error), flush=True)
            return
        finally:
            self._strangers.pop(link, None)
        self._admins.add(link)
        try:
            await self._serve_admin(link)
        except (OSError, ProtocolError) as error:
            log.debug("node %d lost a command: %s", self._config.id, describe(error))
        finally:
            self._admins.discard(link)
            link.close("done", flush=True)

    async def _admit(self, link: Link, hello: Hello, dialler: int) -> None:
        """Make this the link to a peer that has proved itself, unless either side refuses."""
        peer = hello.node
        mine = await self._judge(hello)
        if mine.refusal and self._refusals.get(peer) != mine.refusal:
            self._refusals[peer] = mine.refusal
            log.warning("node %d refuses a node %d: %s", self._config.id, peer, mine.refusal)
        theirs = await exchange_verdicts(link, mine)
        if theirs.clone:
            self._listener.on_clone()
        if refusal := mine.refusal or (theirs.refusal and f"refused: {quote(theirs.refusal)}"):
            raise ProtocolError(refusal)
        self._adopt(link, hello, dialler)

    async def _judge(self, hello: Hello) -> Verdict:
        me, peer, other = self._config.id, hello.node, hello.introduction
        if other and other.to != me:
            return Verdict(f"it dialled node {me} at an address that it has for node {other.to}")
        if peer == me:
            return Verdict(f"both have the id {me}")
        if other and (refusal := self._listener.meet(peer, other)):
            return Verdict(refusal)
        holder = self._origins.get(peer)
        if not holder or self._displaces(hello, holder) or not await self._listener.is_alive(peer):
            return Verdict()
        return Verdict(
            f"another process is running as node {peer}: stop one of the two",
            clone=bool(other and self._listener.is_clone(peer, other)),
        )

    def _displaces(self, hello: Hello, holder: _Origin) -> bool:
        if hello.token == holder.hello.token:
            return True  # the same process, which would not dial if it still had a link
        return bool(hello.introduction and self._listener.prefers(hello.node, hello.introduction))

    def _adopt(self, link: Link, hello: Hello, dialler: int) -> None:
        peer, holder = hello.node, self._origins.get(hello.node)
        # When both ends dial at once, both keep the link that the higher id dialled.
        outranked = holder and holder.hello.token == hello.token and holder.dialler > dialler
        if link.closed or outranked or (holder and not self._displaces(hello, holder)):
            link.close("not needed", flush=True)
            return
        if holder:
            self.links[peer].close("replaced")
        self.links[peer] = link
        self._origins[peer] = _Origin(hello, dialler, self._loop.time())
        self.problems.pop(peer, None)
        self._listener.on_link_up(peer)
        if not link.closed:
            link.attach(partial(self._listener.on_data, peer, link), partial(self._on_close, peer))

    def _on_close(self, peer: int) -> None:
        link = self.links.pop(peer)
        # A handshake alone must not end the backoff: the fault may lie in what follows it.
        if self._loop.time() - self._origins.pop(peer).time >= _YOUNG_SECONDS:
            self._delays[peer] = _FIRST_RETRY_SECONDS
        if not self._closed:
            self._note(peer, link.closed or "", alarming=False)
            self._listener.on_link_down(peer)
            self._keep_dialling(peer)

    def _note(self, peer: int, problem: str, *, alarming: bool) -> None:
        if self.problems.get(peer) != problem:
            self.problems[peer] = problem
            level = logging.WARNING if alarming else logging.INFO
            log.log(level, "node %d has no link to node %d: %s", self._config.id, peer, problem)
