"""Servers without sockets or an engine, over a log that commits when the test says so."""

import asyncio
import dataclasses
import io
import random
from array import array
from collections import deque
from functools import partial
from itertools import accumulate
from types import SimpleNamespace

from support.zkwire import OPEN_ACL, OPS, XIDS, Event, Request, pack, read_reply, unpack

from zabfast.zookeeper import ServerConfig
from zabfast.zookeeper.connection.protocol import Connection
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.membership import Membership
from zabfast.zookeeper.monitoring import words
from zabfast.zookeeper.sessions.machine import Machine

EPOCH = 1


class Batch:
    def __init__(self, entries, first, time, local=False):
        self.data = memoryview(b"".join(entries))
        self.ends = memoryview(array("I", accumulate(map(len, entries))))
        self.zxids = range(first, first + len(entries))
        self.time = time
        self.local = local


class Proposer:
    """Stands in for one server's node."""

    def __init__(self, machine):
        self.machine = machine
        self.proposals = deque()
        self.cut_off = False  # its proposals wait
        self.room = asyncio.Event()
        self.room.set()

    @property
    def has_room(self):
        return self.room.is_set()

    async def writable(self):
        await self.room.wait()

    def propose_many(self, entries, timeout):
        self.proposals.append((entries, asyncio.get_running_loop().create_future()))
        return self.proposals[-1][1]


class Rig:
    def __init__(self, size=1, version=Machine.machine_version, **settings):
        self.zxid = EPOCH << 32
        self.time = 1_000_000.0
        self.services = [Service(dataclasses.replace(ServerConfig.single(), **settings))]
        self.services += [Service(self.services[0].config) for _ in range(size - 1)]
        for service in self.services:
            service.node = Proposer(service.node.machine)
            service.machine.active_version = version
            service.open()
            service.sweep()
        self.service = self.services[0]

    def commit(self, entries, origin=None):
        first, self.zxid = self.zxid + 1, self.zxid + len(entries)
        for service in self.services:
            service.node.machine.apply_batch(Batch(entries, first, self.time, service is origin))

    async def run(self):
        """Commit and serve until several loop turns pass with nothing to do."""
        quiet = 0
        while quiet < 4:
            quiet += 1
            sent = [service.traffic.sent for service in self.services]
            await asyncio.sleep(0)
            if sent != [service.traffic.sent for service in self.services]:
                quiet = 0
            for service in self.services:
                while service.node.proposals and not service.node.cut_off:
                    entries, future = service.node.proposals.popleft()
                    self.commit(entries, service)
                    future.set_result(None)
                    quiet = 0

    def open(self, server=0, host="127.0.0.1", certificate=None):
        return Client(self, self.services[server], host, certificate)

    async def connect(self, server=0, host="127.0.0.1", certificate=None, **hello):
        client = self.open(server, host, certificate)
        client.greet(**hello)
        await self.run()
        client.read_greeting()
        return client

    def snapshots(self):
        return [b"".join(service.node.machine.snapshot()) for service in self.services]


class Client:
    """A transport for the server's side, and a client for the test's."""

    def __init__(self, rig, service, host, certificate):
        self.rig = rig
        self.host = host
        self.tls = certificate and SimpleNamespace(getpeercert=lambda binary_form: certificate)
        self.received = bytearray()
        self.writes = 0
        self.closed = False
        self.reading = True
        self.session = None
        self.zxid = 0
        self._asked = deque()
        self._xid = 0
        self.protocol = Connection(
            service, partial(words.answer, service), Membership(service).reconfigure
        )
        self.protocol.connection_made(self)

    def get_extra_info(self, name):
        return {"peername": (self.host, 1), "ssl_object": self.tls}.get(name)

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def write(self, data):
        assert not self.closed
        self.received += data
        self.writes += 1

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    abort = close

    def greet(self, timeout=30_000, session=0, password=bytes(16), seen=0, read_only=False):
        hello = pack("iqiqb?", 0, seen, timeout, session, password, read_only)
        self.protocol.data_received(pack("b", hello))

    def read_greeting(self):
        if self.received:
            answer = unpack("iiqb?", self._frame())
            _, self.timeout, self.session, self.password, self.read_only = answer

    def encode(self, *requests):
        frames = []
        for each in requests:
            self._xid += 1
            xid = XIDS.get(each.op, self._xid)
            self._asked.append((xid, each.op))
            frames.append(pack("b", pack("ii", xid, OPS[each.op][0]) + each.body()))
        return b"".join(frames)

    def send(self, *requests):
        self.protocol.data_received(self.encode(*requests))

    def messages(self):
        """The replies and events that have arrived since the last call."""
        messages = []
        while self.received:
            frame = self._frame()
            xid, zxid, error = unpack("iqi", frame)
            if xid == -1:
                messages.append(Event(*unpack("iis", frame)))
            else:
                expected, op = self._asked.popleft()
                assert xid == expected
                assert zxid >= self.zxid or op in ("auth", "sasl") or error == -124
                self.zxid = max(self.zxid, zxid)
                messages.append(read_reply(op, error, frame))
            assert not frame.read()
        return messages

    def events(self):
        return [(event.type, event.path) for event in self.messages()]

    async def exchange(self, *requests):
        self.send(*requests)
        await self.rig.run()
        return self.messages()

    async def error(self, op, *args):
        (reply,) = await self.exchange(Request(op, args))
        return reply.error

    async def call(self, op, *args):
        """The values of a request that must succeed, with no event before its reply."""
        (reply,) = await self.exchange(Request(op, args))
        assert reply.error == 0
        return reply.values[0] if len(reply.values) == 1 and "multi" not in op else reply.values

    async def create(self, path, data=b"", acl=OPEN_ACL, flags=0):
        return await self.call("create", path, data, acl, flags)

    def _frame(self):
        end = 4 + int.from_bytes(self.received[:4])
        assert end <= len(self.received)
        frame = io.BytesIO(self.received[4:end])
        del self.received[:end]
        return frame


class Requests(random.Random):
    """Random requests over a few paths, so that they often meet."""

    WRITES = ("create", "create", "create2", "createContainer", "createTTL", "delete", "setData")
    SESSION_ENDS = ("closeSession", "unknown", "sasl", "check", "error")
    ACLS = (
        *[OPEN_ACL] * 6,
        [(31, "auth", "")],
        [(1, "world", "anyone"), (31, "ip", "127.0.0.0/8")],
        [(31, "world", "anyone"), (3, "digest", "ann:hash")],
        [(31, "ip", "nonsense")],
        [(31, "world", "anyone"), (1, "sasl", "ann@REALM"), (2, "x509", "CN=a,O=b")],
        None,
    )

    def path(self):
        if self.random() < 0.03:
            return self.choice([None, "", "/", "a", "/a/", "/a//b", "/..", "/\0", "/zookeeper"])
        return "".join("/" + self.choice("abc") for _ in range(self.choice([1, 1, 2, 2, 3])))

    def request(self, op=None):
        others = [name for name in OPS if name not in self.SESSION_ENDS]
        op = op or self.choice(self.choice([self.WRITES, (*self.WRITES, "multi"), others]))
        if op.startswith("multi"):
            inner = ("getData", "getChildren") if op == "multiRead" else (*self.WRITES, "check")
            return Request(op, [self.request(self.choice(inner)) for _ in range(self.randrange(4))])
        if op == "auth":
            return Request(op, (0, "digest", self.choice([b"ann:a", b"bob:b"])))
        return Request(op, [self._field(op, kind) for kind in OPS[op][1]])

    def _field(self, op, kind):
        numbers = range(7) if op.startswith("create") or "Watch" in op else [-1, -1, -1, 0, 1]
        return {
            "s": self.path,
            "S": lambda: [self.path() for _ in range(self.randrange(3))],
            "b": lambda: self.choice([None, b"", self.randbytes(self.randrange(40))]),
            "A": lambda: self.choice(self.ACLS),
            "i": lambda: self.choice(numbers),
            "q": lambda: self.choice([-1, 0, 1000, 1 << 40]),
            "?": lambda: self.random() < 0.5,
        }[kind]()
