"""One connection, as an ordered stream of checked packets."""

import asyncio
from collections.abc import Callable
from typing import cast

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import Inbox


class Link(asyncio.BufferedProtocol):
    """At first a coroutine pulls packets with `receive`. After `attach`, they are pushed."""

    transport: asyncio.Transport

    def __init__(self, on_connect: Callable[["Link"], None] | None = None) -> None:
        self.inbox = Inbox()
        self.closed: str | None = None  # why
        self.version = 0  # of the wire, once agreed
        self.silent_ticks = 0
        self._on_connect = on_connect
        self._on_data: Callable[[], None] = self._wake_receiver
        self._on_close: Callable[[], None] | None = None
        self._readable = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()

    def attach(self, on_data: Callable[[], None], on_close: Callable[[], None]) -> None:
        """`on_data` must take every packet from `inbox`."""
        self._on_data, self._on_close = on_data, on_close
        self.transport.resume_reading()
        on_data()

    def write(self, packet: bytes | bytearray) -> None:
        if not self.transport.is_closing():  # `connection_lost` comes a turn after a failed write
            self.transport.write(packet)

    async def receive(self) -> Frame | bytes:
        while (packet := self.inbox.take()) is None:
            self._raise_if_closed()
            self._readable.clear()
            self.transport.resume_reading()
            await self._readable.wait()
        return packet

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
        if transport.get_extra_info("sslcontext") is None:
            # Above this mark uvloop sends at once, and not at the end of the loop's turn.
            self.transport.set_write_buffer_limits(high=0)
        if self._on_connect:
            self._on_connect(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.inbox.space()

    def buffer_updated(self, nbytes: int) -> None:
        self.silent_ticks = 0
        self.inbox.filled(nbytes)
        self._on_data()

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


def describe(error: BaseException) -> str:
    """A short cause, fit for a status line."""
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _ignore() -> None:
    pass
