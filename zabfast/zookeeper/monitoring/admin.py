"""The AdminServer's port. It reads one request line, answers it, and closes."""

import asyncio
import contextlib
import html
import re
import time
from collections.abc import Iterator
from itertools import chain

from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.connection.tasks import SocketTasks
from zabfast.zookeeper.monitoring import commands

_REQUEST = re.compile(rb"([A-Z]+) (/[!->@-~]*)(?:\?\S*)? HTTP/1\.[01]\r\n")
_MAX_CONNECTIONS = 64
_PATIENCE_SECONDS = 10
_TURN_SECONDS = 0.005


class AdminServer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.exchanges = SocketTasks(service, _MAX_CONNECTIONS, "are open to the AdminServer")

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._accept)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self.exchanges.has_room():
            return writer.close()
        task = self.exchanges.start(self._exchange(reader, writer))
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_PATIENCE_SECONDS) as patience:
                pieces = self._respond(await reader.readuntil(b"\r\n\r\n"))
                while turn := _for_a_turn(pieces):
                    writer.write("".join(turn).encode())
                    await writer.drain()
                    await asyncio.sleep(0)
                    patience.reschedule(asyncio.get_running_loop().time() + _PATIENCE_SECONDS)
                writer.close()
                await writer.wait_closed()

    def _respond(self, head: bytes) -> Iterator[str]:
        request, root = _REQUEST.match(head), self._service.config.admin_path.rstrip("/")
        if request is None:
            return _response("400 Bad Request")
        if request[1] not in (b"GET", b"HEAD"):
            return _response("405 Method Not Allowed")
        path = request[2].decode().rstrip("/")
        parent, _, name = path.rpartition("/")
        body: Iterator[str]
        if path == root:
            names = (names[0] for names in commands.COMMANDS)
            links = (f'<a href="{html.escape(root)}/{name}">{name}</a><br/>\n' for name in names)
            status, kind, body = "200 OK", "text/html", links
        elif parent == root:
            known = any(name in names for names in commands.COMMANDS)
            status, kind = "200 OK" if known else "404 Not Found", "application/json"
            body = commands.answer(self._service, name)
        else:
            return _response("404 Not Found")
        return chain(_response(status, kind), body if request[1] == b"GET" else ())


def _response(status: str, kind: str = "text/plain") -> Iterator[str]:
    """The head of a response whose body ends with the connection."""
    yield f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nConnection: close\r\n\r\n"


def _for_a_turn(pieces: Iterator[str]) -> list[str]:
    until, taken = time.monotonic() + _TURN_SECONDS, []
    for piece in pieces:
        taken.append(piece)
        if time.monotonic() > until:
            break
    return taken
