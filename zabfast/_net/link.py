"""One connection, as an ordered stream of checked packets."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar, cast

from zabfast._native.wire.frame import Frame
from zabfast._net.channel import Channel, Steps
from zabfast._net.credentials import FarEnd
from zabfast._tcp.errors import describe
from zabfast._tcp.names import is_loopback
from zabfast._tcp.sockets import Sockets

T = TypeVar("T")


class _Receiver:
    """What runs for each read. It stands apart because a compiled class needs a compiled base."""

    def __init__(self, on_data: Callable[[], None]) -> None:
        self.channel: Channel
        self.silent_ticks, self._on_data = 0, on_data

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.channel.space()

    def buffer_updated(self, nbytes: int) -> None:
        self.silent_ticks = 0
        self.channel.filled(nbytes)
        self._on_data()


class Link(_Receiver, asyncio.BufferedProtocol):
    """At first a coroutine pulls packets with `receive`. After `attach`, they are pushed."""

    transport: asyncio.Transport
    ip: str  # of the other end

    def __init__(self, on_connect: Callable[["Link"], None] | None = None) -> None:
        super().__init__(self._wake_receiver)
        self.closed: str | None = None  # why
        self.version = 0  # of the wire, once agreed
        self._on_connect = on_connect
        self._on_close: Callable[[], None] | None = None
        self._readable = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()

    def attach(self, on_data: Callable[[], None], on_close: Callable[[], None]) -> None:
        """`on_data` must take every packet from `channel`."""
        self._on_data, self._on_close = on_data, on_close
        self.transport.resume_reading()
        on_data()

    def write(self, packet: bytes | bytearray) -> None:
        self.channel.write(packet)

    async def receive(self) -> Frame | bytes:
        return await self.run(self.channel.receive())

    async def run(self, steps: Steps[T]) -> T:
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return cast(T, end.value)
            self._raise_if_closed()
            self._readable.clear()
            self.transport.resume_reading()
            await self._readable.wait()

    def far_end(self, sockets: Sockets) -> FarEnd:
        return FarEnd(is_loopback(self.ip), partial(sockets.is_own_user, self.transport))

    async def drain(self) -> None:
        await self._drained.wait()
        self._raise_if_closed()

    def close(self, reason: str, *, flush: bool = False) -> None:
        if self.closed is not None:
            return
        self.closed = reason
        if flush:
            self.transport.close()
        else:
            self.transport.abort()
        self._readable.set()
        self._drained.set()
        if self._on_close:
            self._on_close()
        self._on_data, self._on_close = _ignore, None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.channel = Channel(partial(_send, self.transport))
        self.ip = (transport.get_extra_info("peername") or ["an unknown address"])[0]
        # Above this mark uvloop sends at once, and not at the end of the loop's turn.
        self.transport.set_write_buffer_limits(high=0)
        if self._on_connect:
            self._on_connect(self)

    def pause_writing(self) -> None:
        if self.closed is None:
            self._drained.clear()

    def resume_writing(self) -> None:
        self._drained.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(describe(exc) if exc else "connection closed")

    def _wake_receiver(self) -> None:
        self.transport.pause_reading()
        self._readable.set()

    def _raise_if_closed(self) -> None:
        if self.closed is not None:
            raise ConnectionError(self.closed)


def descriptors_of(links: Iterable[Link]) -> list[int]:
    sockets = (link.transport.get_extra_info("socket") for link in links if not link.closed)
    return [each.fileno() for each in sockets if each is not None]


def _send(transport: asyncio.Transport, data: bytes | bytearray | memoryview) -> None:
    if not transport.is_closing():  # `connection_lost` comes a turn after a failed write
        transport.write(data)


def _ignore() -> None:
    pass
