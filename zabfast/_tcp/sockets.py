"""What the machine provides of a network. The simulator supplies its own."""

import _socket
import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from zabfast._tcp import owners
from zabfast._tcp.listening import Headroom, Listener, OnRefusal, ProtocolFactory
from zabfast._threading import start_thread

Connection = tuple[asyncio.Transport, Any]  # and its protocol
OnAnswer = Callable[[list[str] | OSError], None]


class Listening(Protocol):
    addresses: list[tuple[str, int]]

    def descriptors(self) -> list[int]: ...
    def close(self) -> None: ...


class Sockets(Protocol):
    def time(self) -> float: ...
    async def sleep(self, seconds: float) -> None: ...
    def look_up(self, name: str, on_answer: OnAnswer) -> None:
        """Start a lookup, which cannot be stopped. It ends with IP addresses or an error."""

    async def connect(self, ip: str, port: int, factory: ProtocolFactory) -> Connection: ...
    def listen(
        self,
        ips: Sequence[str],
        port: int,
        factory: ProtocolFactory,
        headroom: Headroom,
        on_refusal: OnRefusal,
        /,
    ) -> Listening: ...
    def is_own_user(self, transport: asyncio.Transport) -> bool:
        """Whether the other end is a process of our user, on this machine."""


class RealSockets:
    time = staticmethod(time.monotonic)
    listen = Listener

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def look_up(self, name: str, on_answer: OnAnswer) -> None:
        """On a thread of its own: in a pool, slow names would hold up the others, and the exit."""
        loop = asyncio.get_running_loop()

        def run() -> None:
            answer = _addresses_of(name)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(on_answer, answer)

        try:
            start_thread("zabfast-lookup", run)
        except RuntimeError as error:  # at the limit of threads
            loop.call_soon(on_answer, OSError(str(error)))

    async def connect(self, ip: str, port: int, factory: ProtocolFactory) -> Connection:
        return await asyncio.get_running_loop().create_connection(factory, ip, port)

    def is_own_user(self, transport: asyncio.Transport) -> bool:
        near, far = map(transport.get_extra_info, ("sockname", "peername"))
        if not (near and far):
            raise ConnectionError("connection closed")
        return owners.is_own_user(near, far)


def _addresses_of(name: str) -> list[str] | OSError:
    try:
        # Not `socket`'s, which gevent replaces with one that needs a hub on this thread.
        found: list[Any] = _socket.getaddrinfo(name, None, 0, socket.SOCK_STREAM)
    except OSError as error:
        return error
    except UnicodeError:
        return socket.gaierror(socket.EAI_NONAME, "it is not a valid name")
    return list(dict.fromkeys(_with_scope(*each[4]) for each in found))


def _with_scope(ip: str, port: int, flow: int = 0, scope: int = 0) -> str:
    return f"{ip}%{socket.if_indextoname(scope)}" if scope else ip
