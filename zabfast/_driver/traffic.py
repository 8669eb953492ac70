"""Packets to and from the peers: the part of `PeerLinks` that every write passes through."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import pack
from zabfast._native.wire.mark import Mark, pack_mark
from zabfast._net.link import Link
from zabfast._protocol import wire1
from zabfast._protocol.messages import Message
from zabfast._protocol.peer import Peer
from zabfast.errors import ProtocolError

_encode = msgspec.msgpack.Encoder().encode


class Traffic:
    def __init__(
        self,
        links: Mapping[int, Link],
        on_message: Callable[[int, bytes], None],
        on_error: Callable[[int, Link, ProtocolError], None],
    ) -> None:
        self._links, self._on_message, self._on_error = links, on_message, on_error

    def send(self, to: int, message: Message) -> None:
        link = self._links.get(to)
        if link is not None:
            spoken = message if link.version > 1 else wire1.downgrade(message)
            if spoken is not None:
                link.channel.write(pack(_encode(spoken)))

    def send_frame(self, to: int, frame: Frame) -> None:
        link = self._links.get(to)
        if link is not None:
            link.channel.write(frame.wire)

    def send_mark(self, to: int, kind: int, zxid: int) -> None:
        link = self._links.get(to)
        if link is not None and link.version > 1:
            link.channel.write(pack_mark(kind, zxid))
        elif link is not None:
            self.send(to, wire1.downgrade_mark(kind, zxid))

    def read(self, peer: Peer, sender: int, link: Link) -> None:
        take: Callable[[], Any] = link.channel.take
        try:
            while (packet := take()) is not None:
                if type(packet) is Mark:
                    peer.role.stream.on_mark(sender, packet)
                elif type(packet) is Frame:
                    peer.role.stream.on_frame(sender, packet)
                else:
                    self._on_message(sender, packet)
                if peer.role.next is not None:  # one read from a socket can hold many events
                    peer.change_role()
        except ProtocolError as error:
            self._on_error(sender, link, error)
