"""Just enough of a client to read a whole tree, with many requests in flight."""

import socket
import ssl
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from zabfast import ProtocolError
from zabfast.zookeeper.config.addresses import Address, format_address
from zabfast.zookeeper.wire.jute import sized

OK, NO_NODE, NO_AUTH = 0, -101, -102
_GET_DATA, _GET_ACL, _GET_CHILDREN, _SYNC, _AUTH, _CLOSE_SESSION = 4, 6, 8, 9, 100, -11
_AUTH_XID = -4
_MAX_REPLY_BYTES = 1 << 28

_HELLO = struct.pack(">12xi8xi17x", 600_000, 16)  # a timeout and a password's size, among zeros
_INT = struct.Struct(">i")
_REQUEST = struct.Struct(">ii")
_REPLY = struct.Struct(">i8xi")
_STAT = struct.Struct(">qqqqiiiqiiq")


class Stat(NamedTuple):
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    ephemeralOwner: int
    dataLength: int
    numChildren: int
    pzxid: int


class Znode(NamedTuple):
    data: bytes | None
    acl: list[tuple[int, bytes | None, bytes | None]]
    stat: Stat
    children: list[bytes]


class _Body:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, _REPLY.size

    def number(self) -> int:
        self._at += _INT.size
        return int(_INT.unpack_from(self._data, self._at - _INT.size)[0])

    def buffer(self) -> bytes | None:
        if (size := self.number()) < 0:
            return None
        self._at += size
        return self._data[self._at - size : self._at]

    def stat(self) -> Stat:
        return Stat._make(_STAT.unpack_from(self._data, self._at))


class Client:
    """A session on one server. `logins` are `user:password` pairs for the digest scheme."""

    def __init__(
        self,
        address: Address,
        timeout: float,
        logins: Sequence[bytes] = (),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.name = format_address(*address)
        with self._blaming_the_server(), ExitStack() as resources:
            self._socket = resources.enter_context(socket.create_connection(address, timeout))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                secured = tls.wrap_socket(self._socket, server_hostname=address[0])
                self._socket = resources.enter_context(secured)
            self._replies = resources.enter_context(self._socket.makefile("rb"))
            self._socket.sendall(sized(_HELLO))
            self._frame()
            for login in logins:
                self._call(_AUTH_XID, _AUTH, bytes(4) + sized(b"digest", login))
            self._call(1, _SYNC, sized(b"/"))  # so that it has every acknowledged write
            self._resources = resources.pop_all()

    def close(self) -> None:
        with self._resources, suppress(OSError, ValueError, struct.error):
            self._call(1, _CLOSE_SESSION, b"")

    def ask(self, paths: Sequence[bytes]) -> None:
        """Send a few paths. Take their `answers` before asking again."""
        requests = [
            _REQUEST.pack(1, opcode) + sized(path) + watch
            for path in paths
            for opcode, watch in ((_GET_DATA, b"\0"), (_GET_ACL, b""), (_GET_CHILDREN, b"\0"))
        ]
        with self._blaming_the_server():
            self._socket.sendall(sized(*requests))

    def answers(self, count: int) -> list[Znode | int]:
        """For each path its znode, or NO_NODE or NO_AUTH."""
        with self._blaming_the_server():
            return [_znode([self._frame() for _ in range(3)]) for _ in range(count)]

    def _call(self, xid: int, opcode: int, body: bytes) -> None:
        self._socket.sendall(sized(_REQUEST.pack(xid, opcode) + body))
        if error := _REPLY.unpack_from(self._frame())[1]:
            raise ValueError(f"it answered a request of type {opcode} with error {error}")

    def _frame(self) -> bytes:
        size = int.from_bytes(self._replies.read(4))
        if size > _MAX_REPLY_BYTES:
            raise ValueError("it does not speak ZooKeeper's protocol")
        if not size or len(frame := self._replies.read(size)) < size:
            raise ValueError("it closed the connection")
        return frame

    @contextmanager
    def _blaming_the_server(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, struct.error) as error:
            raise ProtocolError(f"cannot read the tree of {self.name}: {error}") from error


def _znode(replies: list[bytes]) -> Znode | int:
    for reply in replies:
        if (error := int(_REPLY.unpack_from(reply)[1])) in (NO_NODE, NO_AUTH):
            return error
        if error != OK:
            raise ValueError(f"it answered a read with error {error}")
    data, acl, children = map(_Body, replies)
    return Znode(
        data.buffer(),
        [(acl.number(), acl.buffer(), acl.buffer()) for _ in range(acl.number())],
        data.stat(),
        [children.buffer() or b"" for _ in range(children.number())],
    )
