"""Machines for clients to call, and a client that sends whatever it is told to."""

import asyncio
import contextlib
from array import array
from dataclasses import dataclass

import zabfast
from zabfast import command, query
from zabfast._client_sessions import Lease
from zabfast._clients import messages as m
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import CLIENT_ORIGIN, DATA
from zabfast._native.wire.parts import enclose
from zabfast._net.credentials import Credentials
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import client_hello


@dataclass
class Item:
    name: str
    tags: tuple[str, ...] = ()


class OutOfStock(LookupError):
    def __init__(self, name, *, left):
        super().__init__(f"no {name}")
        self.left = left


class Shelf(zabfast.Replicated):
    items: list[Item] = []  # noqa: RUF012

    @command
    def put(self, name: str) -> int:
        self.items.append(Item(name))
        return len(self.items)

    @command
    def take(self) -> Item:
        if not self.items:
            raise OutOfStock("item", left=0)
        return self.items.pop(0)

    @command
    def blob(self, size: int) -> bytes:
        return bytes(size)

    @query
    def names(self, prefix: str = "") -> list[str]:
        return [item.name for item in self.items if item.name.startswith(prefix)]

    @query
    def at(self, index: int, /) -> Item:
        return self.items[index]

    @query
    def zeros(self, size: int) -> bytes:
        return bytes(size)


class Numbers(zabfast.Replicated):
    """A list that only grows, for `support.history`."""

    packed: bytearray = bytearray()

    def __reduce__(self):
        return Numbers, ()  # an empty one, for a node's process

    @command
    def append(self, value: int, padding: bytes) -> int:
        self.packed += array("Q", [value])
        return len(self.packed) // 8

    @query
    def end(self) -> tuple[int, int | None]:
        return len(self.packed) // 8, next(iter(array("Q", self.packed[-8:])), None)

    def state(self):
        return array("Q", self.packed)


def addresses_of(nodes):
    return [node.address for node in nodes]


def part(entries, session, sequence, confirmed=0, bulk=False):
    frame = Draft().extend(entries).seal(DATA, CLIENT_ORIGIN, session, sequence)
    return enclose(frame, confirmed, bulk)


class RawClient:
    def __init__(self, link):
        self.link, self.session = link, 0

    def send(self, message):
        self.link.write(m.encode(message))

    async def expect(self, kind):
        """Pass over other replies until one of that kind."""
        async with asyncio.timeout(60):
            while not isinstance(reply := m.decode_reply(await self.link.receive()), kind):
                assert not isinstance(reply, m.Goodbye), reply
        return reply

    async def open(self, token=1, ttl=600_000):
        self.send(m.Open(Lease(token, ttl)))
        reply = await self.expect(m.Opened | m.NotOpened)
        self.session = getattr(reply, "session", 0)
        return reply


@contextlib.asynccontextmanager
async def raw_client(address, secret=None, sockets=None):
    link, _ = await Dialler(Credentials(secret, None), 60, sockets).dial(address, client_hello)
    try:
        yield RawClient(link)
    finally:
        link.close("done")
