"""A bare client of ZooKeeper's protocol, which can say what no real client would.

It shares no code with the server. A layout is a string with a letter a field: i and q are 32- and
64-bit integers, ? is a bool, s a string, b a buffer and T a Stat. A, S and U are vectors: of ACL
entries, of strings, and of (scheme, user) pairs.
"""

import io
import socket
import struct
from typing import Any, NamedTuple

from puresasl.client import SASLClient

# name: (opcode, request layout, reply layout)
OPS = {
    "create": (1, "sbAi", "s"),
    "delete": (2, "si", ""),
    "exists": (3, "s?", "T"),
    "getData": (4, "s?", "bT"),
    "setData": (5, "sbi", "T"),
    "getACL": (6, "s", "AT"),
    "setACL": (7, "sAi", "T"),
    "getChildren": (8, "s?", "S"),
    "sync": (9, "s", "s"),
    "ping": (11, "", ""),
    "getChildren2": (12, "s?", "ST"),
    "check": (13, "si", ""),
    "multi": (14, None, None),
    "create2": (15, "sbAi", "sT"),
    "reconfig": (16, "sssq", "bT"),
    "checkWatches": (17, "si", ""),
    "removeWatches": (18, "si", ""),
    "createContainer": (19, "sbAi", "sT"),
    "createTTL": (21, "sbAiq", "sT"),
    "multiRead": (22, None, None),
    "auth": (100, "isb", ""),
    "setWatches": (101, "qSSS", ""),
    "sasl": (102, "b", "b"),
    "getEphemerals": (103, "s", "S"),
    "getAllChildrenNumber": (104, "s", "i"),
    "setWatches2": (105, "qSSSSS", ""),
    "addWatch": (106, "si", "i"),
    "whoAmI": (107, "", "U"),
    "closeSession": (-11, "", ""),
    "unknown": (999, "", ""),
    "error": (-1, None, "i"),  # an entry of a multi's reply
}
NAMES = {opcode: name for name, (opcode, _, _) in OPS.items()}
XIDS = {"ping": -2, "auth": -4, "setWatches": -8, "setWatches2": -8}
VECTORS = {"A": "iss", "S": "s", "U": "ss"}
OPEN_ACL = [(31, "world", "anyone")]


class Stat(NamedTuple):
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    owner: int
    length: int
    children: int
    pzxid: int


class Request(NamedTuple):
    op: str
    args: tuple = ()  # for multi and multiRead, Requests
    cut: int = 0  # bytes to leave off the end of the body

    def body(self):
        layout = OPS[self.op][1]
        if layout is None:
            entries = [pack("i?i", OPS[r.op][0], False, -1) + r.body() for r in self.args]
            body = b"".join(entries) + pack("i?i", -1, True, -1)
        else:
            body = pack(layout, *self.args)
        return body[: max(0, len(body) - self.cut)]


class Reply(NamedTuple):
    op: str
    error: int
    values: Any = ()  # for multi and multiRead, Replies


class Event(NamedTuple):
    type: int
    state: int
    path: str


def request(op, *args):
    return Request(op, args)


def pack(layout, *values):
    return b"".join(_pack_one(kind, value) for kind, value in zip(layout, values, strict=True))


def _pack_one(kind, value):
    if kind in "iq?":
        return struct.pack(">" + kind, value)
    if value is None:
        return pack("i", -1)
    if kind in VECTORS:
        rows = [[item] for item in value] if kind == "S" else value
        return pack("i", len(value)) + b"".join(pack(VECTORS[kind], *row) for row in rows)
    data = value.encode(errors="surrogateescape") if kind == "s" else value
    return pack("i", len(data)) + data


def unpack(layout, source):
    return tuple(_unpack_one(kind, source) for kind in layout)


def _unpack_one(kind, source):
    if kind in "iq?":
        return struct.unpack(">" + kind, source.read(struct.calcsize(">" + kind)))[0]
    if kind == "T":
        return Stat(*unpack("qqqqiiiqiiq", source))
    count = _unpack_one("i", source)
    if count == -1:
        return None
    if kind in VECTORS:
        rows = [unpack(VECTORS[kind], source) for _ in range(count)]
        return [row[0] for row in rows] if kind == "S" else rows
    (data,) = struct.unpack(f"{count}s", source.read(count))
    return data.decode(errors="surrogateescape") if kind == "s" else data


def read_reply(op, error, source):
    """Only SASL has a body with an error."""
    return Reply(op, error, () if error and op != "sasl" else _unpack_reply(op, source))


def _unpack_reply(op, source):
    if (layout := OPS[op][2]) is not None:
        return unpack(layout, source)
    entries = []
    while not (header := unpack("i?i", source))[1]:
        name = NAMES[header[0]]
        entries.append(Reply(name, header[2], _unpack_reply(name, source)))
    assert header == (-1, True, -1), f"a multi ends with {header}"
    return tuple(entries)


class Connection:
    """One connection and its handshake. Raises ConnectionError when the server closes it."""

    def __init__(self, port, timeout_ms=30_000, session=0, password=bytes(16), zxid=0, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._stream = self.socket.makefile("rb")
        self._xid = 0
        self.zxid = zxid  # the highest in any reply's header
        try:
            hello = pack("iqiqb?", 0, zxid, timeout_ms, session, password, False)
            self.socket.sendall(pack("b", hello))
            _, self.timeout_ms, self.session, self.password, _ = unpack("iiqb?", self._frame())
        except OSError:
            self.close()
            raise

    def close(self):
        self._stream.close()
        self.socket.close()

    def call(self, op, *args):
        """One request's reply. Events that precede it are dropped."""
        return list(self.pipeline([Request(op, args)]))[-1]

    def pipeline(self, requests):
        """Send all in one write, then iterate over events and replies up to the last reply."""
        frames, expected = [], []
        for item in requests:
            self._xid += 1
            xid = XIDS.get(item.op, self._xid)
            frames.append(pack("b", pack("ii", xid, OPS[item.op][0]) + item.body()))
            expected.append((xid, item.op))
        self.socket.sendall(b"".join(frames))
        return (message for xid, op in expected for message in self._until_reply(xid, op))

    def ended(self):
        """Whether the server now closes the connection, with no more said."""
        self.socket.settimeout(10)
        try:
            return not self._stream.read(1)
        except OSError as error:
            return isinstance(error, ConnectionError)

    def _until_reply(self, xid, op):
        while True:
            frame = self._frame()
            got, zxid, error = unpack("iqi", frame)
            if got == -1:
                message = Event(*unpack("iis", frame))
            else:
                assert got == xid, f"the reply to {op} has xid {got}, not {xid}"
                assert zxid <= 0 or zxid >= self.zxid, f"the reply to {op} goes back in time"
                self.zxid = max(self.zxid, zxid)
                message = read_reply(op, error, frame)
            assert not frame.read(), f"stray bytes follow {message}"
            yield message
            if got == xid:
                return

    def _frame(self):
        return io.BytesIO(self._exactly(int.from_bytes(self._exactly(4))))

    def _exactly(self, count):
        data = self._stream.read(count)
        if len(data) < count:
            raise ConnectionError("the server closed the connection")
        return data


def sasl_client(user, password):
    """pure-sasl's side of DIGEST-MD5, as kazoo sets it up."""
    return SASLClient("zk-sasl-md5", "zookeeper", "DIGEST-MD5", username=user, password=password)
