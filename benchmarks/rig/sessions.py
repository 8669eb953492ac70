"""A ZooKeeper client for timing, which leaves most replies undecoded."""

from collections.abc import Iterable
from itertools import islice
from typing import Self

from support.zkwire import OPEN_ACL, OPS, Connection, Request, pack, request

from rig.figures import require

PERSISTENT, EPHEMERAL, EPHEMERAL_SEQUENTIAL = 0, 1, 3
_EVENT_XID = pack("i", -1)
_PIPELINE = 1000


def create(path: str, mode: int = PERSISTENT) -> Request:
    return request("create", path, b"", OPEN_ACL, mode)


def encode(item: Request) -> bytes:
    """Every request has the same xid, so that its bytes can be sent again."""
    return pack("b", pack("ii", 1, OPS[item.op][0]) + item.body())


class Session(Connection):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, frames: bytes) -> None:
        self.socket.sendall(frames)

    def reply(self) -> bytes:
        """The body of the next reply, which must be a success."""
        message = self._message()
        require(message[:4] != _EVENT_XID, "a watch fired unexpectedly")
        require(not any(message[12:16]), "a request failed")
        return message[16:]

    def event(self) -> None:
        require(self._message()[:4] == _EVENT_XID, "a reply came in place of a watch event")

    def ask(self, item: Request) -> bytes:
        self.send(encode(item))
        return self.reply()

    def ask_all(self, items: Iterable[Request]) -> None:
        frames = map(encode, items)
        while some := list(islice(frames, _PIPELINE)):
            self.send(b"".join(some))
            for _ in some:
                self.reply()

    def _message(self) -> bytes:
        return self._exactly(int.from_bytes(self._exactly(4)))
