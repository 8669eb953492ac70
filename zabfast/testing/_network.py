"""TCP as a node sees it: ordered bytes with delay, which a partition holds up and a reset loses."""

import asyncio
from collections import deque
from collections.abc import Callable
from random import Random
from typing import Any, Protocol

from zabfast.testing._loop import VirtualLoop

ProtocolFactory = Callable[[], asyncio.BufferedProtocol]


class Process(Protocol):
    id: int
    powered: bool

    def run(self, callback: Callable[[], None]) -> None:
        """Run it now, or after a pause, or never if the process has died."""


class Network:
    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self.loop, self.random = loop, random
        self.max_delay = 0.001
        self.blocked: set[tuple[int, int]] = set()  # (from, to)
        self.local_address = "127.0.0.1"  # what a node finds its own name to mean
        self.misroutes: dict[int, int] = {}  # a host's name leads to another host
        self.listeners: dict[int, tuple[Process, ProtocolFactory]] = {}
        self.sockets: dict[Socket, None] = {}
        self._held: list[Callable[[], None]] = []

    def delay(self) -> float:
        return self.max_delay * (0.05 + self.random.random() ** 3)

    def hold(self, retry: Callable[[], None]) -> None:
        self._held.append(retry)

    def set_blocked(self, pairs: set[tuple[int, int]]) -> None:
        self.blocked = pairs
        held, self._held = self._held, []
        for retry in held:
            self.loop.after(self.delay(), retry)

    async def connect(self, source: Process, target: int, factory: ProtocolFactory) -> "Socket":
        await asyncio.sleep(self.delay())
        target = self.misroutes.get(target, target)
        if {(source.id, target), (target, source.id)} & self.blocked:
            await asyncio.sleep(1)  # until the SYN would be sent again
            raise TimeoutError
        if target not in self.listeners:
            raise ConnectionRefusedError
        process, accept = self.listeners[target]
        near, far = Socket(self, source), Socket(self, process)
        near.other, far.other = far, near
        process.run(lambda: far.open(accept()))
        near.open(factory())
        return near

    def reset(self, one: int, other: int | None = None) -> None:
        for socket in list(self.sockets):
            if socket.process.id == one and other in (None, socket.other.process.id):
                socket.reset()
                socket.other.reset()


class Socket(asyncio.Transport):
    other: "Socket"
    protocol: asyncio.BufferedProtocol

    def __init__(self, network: Network, process: Process) -> None:
        super().__init__()
        self._network, self.process = network, process
        self._in_flight: deque[bytes] = deque()  # towards us; empty bytes end the stream
        self._arrived: deque[bytes] = deque()
        self._reading = self._closed = False

    def open(self, protocol: asyncio.BufferedProtocol) -> None:
        self.protocol = protocol
        self._network.sockets[self] = None
        protocol.connection_made(self)
        self.resume_reading()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._network.random.random() < 0.05:  # TCP keeps no boundaries
            cut = self._network.random.randrange(1, len(data))
            self._send(bytes(data[:cut]))
            data = data[cut:]
        self._send(bytes(data))

    def close(self) -> None:
        if not self._closed:
            self._send(b"")
            self._closed = True
            self._network.sockets.pop(self, None)
            self._network.loop.call_soon(self.protocol.connection_lost, None)

    abort = close

    def reset(self) -> None:
        self._in_flight.clear()
        self._arrived.append(b"")
        self._network.loop.call_later(self._network.delay(), self.process.run, self._read)

    def is_closing(self) -> bool:
        return self._closed

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        if self._arrived:
            self._network.loop.call_soon(self.process.run, self._read)

    def set_write_buffer_limits(self, high: Any = None, low: Any = None) -> None:
        pass

    def _send(self, data: bytes) -> None:
        if self.process.powered and not self._closed:
            self.other._in_flight.append(data)
            self._network.loop.after(self._network.delay(), self.other._arrive)

    def _arrive(self) -> None:
        if (self.other.process.id, self.process.id) in self._network.blocked:
            self._network.hold(self._arrive)
        elif self._in_flight:
            self._arrived.append(self._in_flight.popleft())
            self.process.run(self._read)

    def _read(self) -> None:
        while self._arrived and self._reading and not self._closed:
            data = self._arrived.popleft()
            if not data:
                self.close()
                return
            space = memoryview(self.protocol.get_buffer(len(data)))
            count = min(len(space), len(data))
            space[:count] = data[:count]
            if count < len(data):
                self._arrived.appendleft(data[count:])
            self.protocol.buffer_updated(count)
