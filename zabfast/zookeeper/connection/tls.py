"""TLS for clients. asyncio keeps a failed handshake to itself, so this runs each in a task."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from zabfast.zookeeper.config.addresses import format_address
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.connection.tasks import SocketTasks

_HANDSHAKE_SECONDS = 10
_MAX_HANDSHAKES = 1000


class TlsAcceptor(asyncio.Protocol):
    """The protocol of every new socket on the secure port, until it has taken that socket over."""

    def __init__(
        self, service: Service, context: ssl.SSLContext, connect: Callable[[], asyncio.Protocol]
    ) -> None:
        self._context, self._connect, self._refusals = context, connect, service.refusals
        self.handshakes = SocketTasks(service, _MAX_HANDSHAKES, "TLS handshakes are under way")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        peer = transport.get_extra_info("peername")
        try:
            if peer is not None and self.handshakes.has_room():
                accepted = transport.get_extra_info("socket").dup()
                self.handshakes.start(self._shake_hands(accepted, format_address(*peer[:2])))
        except OSError as error:
            self._refusals.note("limit", f"refusing a connection: {error}")
        transport.close()  # it has read nothing yet, and the copy keeps the connection open

    async def _shake_hands(self, accepted: socket.socket, peer: str) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._connect, accepted, ssl=self._context, ssl_handshake_timeout=_HANDSHAKE_SECONDS
            )
        except ConnectionResetError:
            pass  # it said nothing, as a load balancer's probe does
        except OSError as error:
            self._refusals.note("tls", f"refusing {peer}: its TLS handshake failed: {error}")
