"""One live link to each other node, kept up by dialling from both ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Protocol

from msgspec.structs import replace

from zabfast._identity import Introduction
from zabfast._log import log
from zabfast._net.credentials import Credentials, Purpose
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import Hello, Speaker, Verdict, exchange_verdicts, node_hello, quote
from zabfast._net.link import Link, descriptors_of
from zabfast._net.port import Port
from zabfast._net.tasks import Tasks
from zabfast._tcp.errors import describe
from zabfast._tcp.sockets import Sockets
from zabfast._tcp.throttle import ThrottledLog
from zabfast.config import Config
from zabfast.errors import ProtocolError

_FIRST_RETRY_SECONDS = 0.01
_YOUNG_SECONDS = 1.0  # a link that dies sooner counts as one more failed attempt


class Listener(Speaker, Protocol):
    def meet(self, peer: int, other: Introduction) -> str | None:
        """Hear what a node says that meant to reach us. Gives the reason to refuse it, if any."""

    def prefers(self, peer: int, newcomer: Introduction) -> bool: ...
    def is_clone(self, peer: int, newcomer: Introduction) -> bool: ...
    def committed(self) -> tuple[int, int]: ...
    async def is_alive(self, peer: int) -> bool:
        """Whether the process behind that peer's link answers, before the link closes."""

    def on_clone(self) -> None: ...
    def on_verdict(self, other: Introduction, cluster: int, zxid: int) -> None: ...
    def on_peer_down(self, peer: int) -> None: ...
    def on_link_up(self, peer: int) -> None: ...
    def on_link_down(self, peer: int) -> None: ...
    def log_later(self, write: Callable[[], None]) -> None: ...
    def reader(self, peer: int, link: Link) -> Callable[[], None]:
        """What to call whenever bytes have arrived on that link."""


@dataclass(frozen=True)
class _Origin:
    hello: Hello
    dialler: int
    time: float


class Mesh:
    def __init__(
        self,
        config: Config,
        sockets: Sockets,
        random: Random,
        listener: Listener,
        serve: Callable[[Link, Purpose], Awaitable[None]],
    ) -> None:
        self._config, self._sockets, self._random = config, sockets, random
        self._listener = listener
        self._patience = min(2 * config.timeout, 10)  # for each of connecting, proofs and verdicts
        credentials = Credentials.of(config)
        self._dialler = Dialler(credentials, self._patience, sockets)
        self.port = Port(
            config,
            sockets,
            credentials,
            listener,
            self._patience,
            dict.fromkeys(Purpose, lambda link, hello: serve(link, hello.purpose))
            | {Purpose.PEER: self._answer},
        )
        self._log = ThrottledLog(log, sockets.time)
        self._tasks = Tasks()
        self._closed = False
        self._addresses: Mapping[int, str] = {}
        self._origins: dict[int, _Origin] = {}
        self._dialling: set[int] = set()
        self._delays: dict[int, float] = {}  # before the next attempt to dial
        self._candidates: dict[Link, None] = {}  # dialled and proven, but awaiting the verdicts
        self.links: dict[int, Link] = {}
        self.problems: dict[int, str] = {}  # why there is no link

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
        return [
            *descriptors_of((*self.links.values(), *self._candidates)),
            *self.port.descriptors(),
        ]

    def close(self) -> None:
        self._closed = True
        self.port.close()
        for link in (*self.links.values(), *self._candidates):
            link.close("this node has stopped")
        self._tasks.cancel()

    async def wait_closed(self) -> None:
        await self._tasks.wait()
        await self.port.wait_closed()

    def _lacks(self, peer: int) -> bool:
        return peer in self._addresses and peer not in self.links and self.port.is_open

    def _keep_dialling(self, peer: int) -> None:
        if self._lacks(peer) and peer not in self._dialling:
            self._dialling.add(peer)
            self._tasks.spawn(self._dial(peer))

    async def _dial(self, peer: int) -> None:
        while True:
            delay = self._delays.get(peer, 0)
            await self._sockets.sleep(delay * self._random.uniform(0.5, 1))
            if not self._lacks(peer):
                self._dialling.remove(peer)
                return
            self._delays[peer] = min(max(2 * delay, _FIRST_RETRY_SECONDS), self._config.timeout / 2)
            try:
                await self._dial_once(peer, self._addresses[peer])
            except (OSError, ProtocolError) as error:
                if peer not in self.links:
                    alarming = not isinstance(error, ConnectionError)
                    self._note(peer, describe(error), alarming=alarming)
                if isinstance(error, ConnectionRefusedError):
                    self._listener.on_peer_down(peer)

    async def _dial_once(self, peer: int, address: str) -> None:
        greet = partial(node_hello, self._listener, Purpose.PEER, peer)
        link, hello = await self._dialler.dial(address, greet)
        self._candidates[link] = None
        try:
            if hello.node != peer:
                raise ProtocolError(f"{address} is node {hello.node}")
            await self._admit(link, hello, self._config.id)
        except BaseException:
            link.close("it was refused", flush=True)
            raise
        finally:
            del self._candidates[link]

    async def _answer(self, link: Link, hello: Hello) -> None:
        await self._admit(link, hello, hello.node)

    async def _admit(self, link: Link, hello: Hello, dialler: int) -> None:
        """Make this the link to a peer that has proved itself, unless either side refuses."""
        async with asyncio.timeout(self._patience):
            mine = replace(await self._judge(hello), committed=self._listener.committed())
            if mine.refusal:
                self._log.write(
                    f"node {self._config.id} refuses a node {hello.node}: {mine.refusal}"
                )
            theirs = await link.run(exchange_verdicts(link.channel, link.version, mine))
        if hello.introduction:
            self._listener.on_verdict(hello.introduction, *theirs.committed)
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
            self.links[peer].close("a newer link is taking its place")
        self.links[peer] = link
        self._origins[peer] = _Origin(hello, dialler, self._sockets.time())
        self.problems.pop(peer, None)
        self._listener.on_link_up(peer)
        if not link.closed:
            link.channel.admit_marks()
            link.attach(self._listener.reader(peer, link), partial(self._on_close, peer))

    def _on_close(self, peer: int) -> None:
        link = self.links.pop(peer)
        # A handshake alone must not end the backoff: the fault may lie in what follows it.
        if self._sockets.time() - self._origins.pop(peer).time >= _YOUNG_SECONDS:
            self._delays[peer] = _FIRST_RETRY_SECONDS
        if not self._closed:
            self._listener.on_link_down(peer)  # first, as an election may wait for it
            self._note(peer, link.closed or "", alarming=False)
            self._keep_dialling(peer)

    def _note(self, peer: int, problem: str, *, alarming: bool) -> None:
        if self.problems.get(peer) != problem:
            self.problems[peer] = problem
            level = logging.WARNING if alarming else logging.INFO
            line = f"node {self._config.id} has no link to node {peer}: {problem}"
            self._listener.log_later(partial(self._log.write, line, level))
