"""TCP as a node sees it: ordered bytes with delay, which a partition holds up and a reset loses."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from ipaddress import IPv4Address
from random import Random
from socket import gaierror
from typing import Any, Protocol

from zabfast._tcp.sockets import Connection, OnAnswer
from zabfast.testing._loop import VirtualLoop

ProtocolFactory = Callable[[], asyncio.BufferedProtocol]


class Process(Protocol):
    id: int
    alive: bool
    powered: bool

    def run(self, callback: Callable[[], None]) -> None:
        """Run it now, or after a pause, or never if the process has died."""


class Network:
    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self.loop, self.random = loop, random
        self.max_delay = 0.001
        self.blocked: set[tuple[int, int]] = set()  # (from, to)
        self.subnet = IPv4Address("127.0.0.0")  # beyond loopback, links are encrypted
        self.lookup_seconds: dict[int, float] = {}  # for each host's name that is slow
        self.lookup_errors: dict[int, int] = {}  # EAI_NONAME or EAI_AGAIN
        self.dead_addresses: dict[int, int] = {}  # how many come first in a host's answer
        self.lookups: Counter[tuple[int, int]] = Counter()  # under way: (by, for)
        self._hosts: dict[str, int] = {}
        self._numbers: dict[int, int] = {}
        self.misroutes: dict[int, int] = {}  # a host's name leads to another host
        self.listeners: dict[int, tuple[Process, ProtocolFactory]] = {}
        self.sockets: dict[Socket, None] = {}
        self._held: list[Callable[[], None]] = []

    def delay(self) -> float:
        return self.max_delay * (0.05 + self.random.random() ** 3)

    def ip_of(self, host: int) -> str:
        ip = str(self.subnet + self._numbers.setdefault(host, len(self._numbers) + 1))
        self._hosts[ip] = host
        return ip

    def answer(self, host: int) -> list[str] | OSError:
        if host in self.lookup_errors:
            return gaierror(self.lookup_errors[host], "the lookup failed")
        dead = [str(self.subnet + (1 << 20) + n) for n in range(self.dead_addresses.get(host, 0))]
        return [*dead, self.ip_of(host)]

    def hold(self, retry: Callable[[], None]) -> None:
        self._held.append(retry)

    def set_blocked(self, pairs: set[tuple[int, int]]) -> None:
        self.blocked = pairs
        held, self._held = self._held, []
        for retry in held:
            self.loop.after(self.delay(), retry)

    async def connect(self, source: Process, ip: str, factory: ProtocolFactory) -> "Socket":
        await asyncio.sleep(self.delay())
        if ip not in self._hosts:
            await asyncio.Future()  # no answer ever comes
        target = self.misroutes.get(self._hosts[ip], self._hosts[ip])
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


class SimulatedSockets:
    """One process's `Sockets`, and its one `Listening`."""

    def __init__(self, network: Network, process: Process) -> None:
        self._network, self._process, self.time = network, process, network.loop.time
        self.addresses: list[tuple[str, int]] = []

    async def sleep(self, seconds: float) -> None:
        woken = asyncio.Event()
        timer = self._network.loop.call_later(seconds, self._process.run, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()

    def look_up(self, name: str, on_answer: OnAnswer) -> None:
        network, host = self._network, int(name.removeprefix("node-"))
        network.lookups[self._process.id, host] += 1

        def end() -> None:
            network.lookups[self._process.id, host] -= 1
            on_answer(network.answer(host))

        if seconds := network.lookup_seconds.get(host):
            network.loop.after(seconds, partial(self._process.run, end))
        else:
            end()

    async def connect(self, ip: str, port: int, factory: ProtocolFactory) -> Connection:
        socket = await self._network.connect(self._process, ip, factory)
        return socket, socket.protocol

    def listen(
        self, ips: Sequence[str], port: int, factory: ProtocolFactory, *limits: Any
    ) -> "SimulatedSockets":
        if self._process.alive:
            self._network.listeners[self._process.id] = self._process, factory
        self.addresses = [(ips[-1], port)]
        return self

    def is_own_user(self, transport: asyncio.Transport) -> bool:
        return True

    def descriptors(self) -> list[int]:
        return []

    def close(self) -> None:
        if self._network.listeners.get(self._process.id, (None,))[0] is self._process:
            del self._network.listeners[self._process.id]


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

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return (self._network.ip_of(self.other.process.id), 1) if name == "peername" else default

    def is_closing(self) -> bool:
        return self._closed

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        if self._arrived:
            self._network.loop.call_soon(self.process.run, self._read)

    def get_write_buffer_size(self) -> int:
        return 0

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
