"""Between the mesh's bytes and the protocol's messages."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, get_args

import msgspec

from zabfast._address import split_address
from zabfast._driver.drift import DriftGuard
from zabfast._driver.events import Events
from zabfast._driver.host import Host
from zabfast._driver.traffic import Traffic
from zabfast._identity import Introduction
from zabfast._log import log
from zabfast._net.credentials import Purpose
from zabfast._net.link import Link
from zabfast._net.mesh import Mesh
from zabfast._protocol import wire1
from zabfast._protocol.messages import AboutDrift, AnyMessage, Message, Notification, Ping, Pong
from zabfast._protocol.peer import ANOTHER_CLUSTER, Peer
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._tcp.throttle import ThrottledLog
from zabfast.config import Config
from zabfast.errors import ProtocolError

_decode = msgspec.msgpack.Decoder(AnyMessage | wire1.Notification | wire1.Ack | wire1.Commit).decode
_SEEN_HERE = frozenset((Ping, Pong, Notification, wire1.Ack, wire1.Commit, *get_args(AboutDrift)))


def decode(packet: bytes) -> Message:
    try:
        message: Message = _decode(packet)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"a message is malformed: {error}") from None
    return message


class PeerLinks:
    """The protocol's `Links`, and the mesh's `Listener`. All reaches the peer through `events`."""

    _peer: Peer
    _drift: DriftGuard | None

    def __init__(
        self,
        config: Config,
        token: int,
        host: Host,
        events: Events,
        on_change: Callable[[], None],
        serve: Callable[[Link, Purpose], Awaitable[None]],
    ) -> None:
        self.id, self.token = config.id, token
        self._scheduler, self._handle, self._on_change = host.scheduler, events.handle, on_change
        self.log_later = events.log_later
        self._mesh = Mesh(config, host.sockets, host.random, self, serve)
        self._links = self._mesh.links
        self._traffic = Traffic(self._links, self._on_message, self._on_error)
        self.send_frame, self.send_mark = self._traffic.send_frame, self._traffic.send_mark
        self._pings: dict[int, deque[asyncio.Future[bool]]] = {}
        self.problems: Mapping[int, str] = self._mesh.problems
        # The members' addresses, according to this node and to each that it has a link to.
        self._listed = config.addresses
        self._addresses: dict[int, Mapping[int, str]] = {config.id: self._listed}
        self._log = ThrottledLog(log, host.sockets.time)
        self.descriptors = self._mesh.descriptors
        self.close, self.wait_closed = self._mesh.close, self._mesh.wait_closed

    @property
    def address(self) -> str:
        return self._mesh.port.address

    async def open(self, peer: Peer, drift: DriftGuard | None) -> None:
        self._peer, self._drift = peer, drift
        await self._mesh.port.open()
        self._handle(peer.start, self._mesh.port.exposed)

    def reach(self, addresses: Mapping[int, str]) -> None:
        self._addresses[self.id] = {**self._listed, **addresses}
        self._mesh.reach(addresses)

    def on_tick(self) -> None:
        self._mesh.close_silent(TICKS_PER_TIMEOUT)

    # For the protocol

    def send(self, to: int, message: Message) -> None:
        self._traffic.send(to, message)

    def disconnect(self, peer: int, reason: str) -> None:
        if link := self._links.get(peer):
            self._scheduler.call_soon(link.close, reason)

    # For the mesh

    def oldest_wire(self) -> int:
        return self._peer.admission.oldest_wire

    def introduce(self, to: int) -> Introduction:
        return self._peer.admission.introduce(to)

    def member_hosts(self) -> set[str]:
        """Our peers' word counts too, or a node that is behind would refuse a newer member."""
        addresses = {address for each in self._addresses.values() for address in each.values()}
        return {split_address(each)[0] for each in addresses | {self.address} if each}

    def meet(self, peer: int, other: Introduction) -> str | None:
        self._handle(self._peer.admission.meet, peer, other)
        return ANOTHER_CLUSTER if self._peer.admission.is_foreign(other.cluster) else None

    def prefers(self, peer: int, newcomer: Introduction) -> bool:
        return self._peer.admission.prefers(peer, newcomer)

    def is_clone(self, peer: int, newcomer: Introduction) -> bool:
        return self._peer.admission.is_clone(peer, newcomer)

    def committed(self) -> tuple[int, int]:
        return self._peer.admission.committed

    async def is_alive(self, peer: int) -> bool:
        if self._links[peer].version == 1:
            return True  # it cannot be asked. If it is dead, its silence will close the link
        answer: asyncio.Future[bool] = asyncio.Future()
        self._pings.setdefault(peer, deque()).append(answer)
        self.send(peer, Ping())
        return await answer

    def on_clone(self) -> None:
        self._handle(self._peer.admission.on_clone)

    def on_verdict(self, other: Introduction, cluster: int, zxid: int) -> None:
        self._handle(self._peer.admission.on_verdict, other, cluster, zxid)

    def on_peer_down(self, peer: int) -> None:
        self._handle(self._peer.on_peer_down, peer)

    def on_link_up(self, peer: int) -> None:
        self._handle(self._peer.on_link_up, peer, self._links[peer].version)
        self._on_change()

    def on_link_down(self, peer: int) -> None:
        self._addresses.pop(peer, None)
        for answer in self._pings.pop(peer, ()):
            _answer(answer, False)
        self._handle(self._peer.on_link_down, peer)
        if self._drift:
            self._handle(self._drift.on_link_down, peer)
        self._on_change()

    def reader(self, peer: int, link: Link) -> Callable[[], None]:
        return partial(self._handle, self._traffic.read, self._peer, peer, link)

    def _on_message(self, sender: int, packet: bytes) -> None:
        message = decode(packet)
        if isinstance(message, wire1.Notification):
            message = wire1.upgrade(message)
        if type(message) not in _SEEN_HERE:
            self._peer.on_message(sender, message)
        elif isinstance(message, Notification):
            self._addresses[sender] = message.membership.members
            self._peer.on_message(sender, message)
        elif isinstance(message, wire1.Ack | wire1.Commit):
            self._peer.role.stream.on_mark(sender, wire1.upgrade_mark(message))
        elif isinstance(message, Ping):
            self.send(sender, Pong())
        elif not isinstance(message, Pong):
            if self._drift:
                self._drift.on_message(sender, message)
        elif waiting := self._pings.get(sender):
            _answer(waiting.popleft(), True)

    def _on_error(self, sender: int, link: Link, error: ProtocolError) -> None:
        self._log.write(f"node {self.id} drops its link to node {sender}: {error}")
        link.close(str(error))


def _answer(answer: asyncio.Future[Any], alive: bool) -> None:
    if not answer.done():  # its handshake may have timed out
        answer.set_result(alive)
