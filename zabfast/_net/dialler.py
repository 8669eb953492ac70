"""Opening a connection to a node, on an event loop."""

import asyncio
from collections.abc import Callable

from zabfast._address import split_address
from zabfast._net import handshake
from zabfast._net.credentials import Credentials
from zabfast._net.handshake import Hello
from zabfast._net.link import Link
from zabfast._tcp.dialling import connect
from zabfast._tcp.names import Resolver
from zabfast._tcp.sockets import RealSockets, Sockets


class Dialler:
    """Connecting and the handshake each get `patience` seconds, however long the lookup took."""

    def __init__(
        self, credentials: Credentials, patience: float, sockets: Sockets | None = None
    ) -> None:
        self._credentials, self._patience = credentials, patience
        self._sockets = sockets or RealSockets()
        self._resolver = Resolver(self._sockets)

    async def dial(self, address: str, greet: Callable[[], Hello]) -> tuple[Link, Hello]:
        """Raises `OSError` or `ProtocolError`. `greet` is called late, so its news is fresh."""
        host, port = split_address(address)
        found = await self._resolver.resolve(host)
        link: Link = (await connect(self._sockets, found, port, Link, self._patience))[1]
        try:
            far = link.far_end(self._sockets)
            steps = handshake.dial(link.channel, self._credentials, far, host, greet())
            async with asyncio.timeout(self._patience):
                hello, link.version = await link.run(steps)
        except BaseException:
            link.close("the handshake failed", flush=True)
            raise
        return link, hello
