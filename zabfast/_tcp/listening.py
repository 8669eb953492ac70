"""Listening sockets that never take the descriptors which more important work needs."""

import asyncio
import enum
import errno
import resource
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from zabfast._tcp.errors import describe

ProtocolFactory = Callable[[], Any]
OnRefusal = Callable[[str, BaseException], None]  # who, and why

_ACCEPTS_PER_TURN = 32
_MAX_OPENING = 1000  # such as those in a TLS handshake
_PAUSE_SECONDS = 0.1
_ABSENT = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT)


class NoRoom(OSError):
    """A connection was refused for want of resources, and not for anything that it did."""


class Headroom(enum.IntEnum):
    """How many descriptors a port leaves free, given a limit of 1,024 or more."""

    PEERS = 64  # for storage, and for dialling
    CLIENTS = 192  # for those, and for the peer port

    def check(self, descriptor: int) -> None:
        """Raises `NoRoom` if this new descriptor must not be kept.

        A new descriptor gets the lowest free number. So by keeping none of the highest numbers, a
        port leaves that many to others, whatever else the process has open.
        """
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit != resource.RLIM_INFINITY and descriptor >= limit - self * min(limit / 1024, 1):
            raise NoRoom(f"few descriptors are left, and their limit (ulimit -n) is {limit}")


class Listener:
    """Binds those of `ips` that this machine has. `options` are for the loop's transports.

    It accepts by itself, since a loop's server takes a descriptor for whoever comes, and does not
    say when a TLS handshake fails.
    """

    def __init__(
        self,
        ips: Sequence[str],
        port: int,
        factory: ProtocolFactory,
        headroom: Headroom,
        on_refusal: OnRefusal,
        **options: Any,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._open = partial(self._loop.connect_accepted_socket, factory, **options)
        self._headroom, self._on_refusal = headroom, on_refusal
        self._opening: set[asyncio.Task[Any]] = set()
        self._sockets = _bind(ips, port)
        self.addresses: list[tuple[str, int]] = [each.getsockname()[:2] for each in self._sockets]
        for each in self._sockets:
            self._watch(each)

    def descriptors(self) -> list[int]:
        return [each.fileno() for each in self._sockets]

    def close(self) -> None:
        while self._sockets:
            with self._sockets.pop() as listening:
                self._loop.remove_reader(listening.fileno())
        for task in self._opening:
            task.cancel()

    def _watch(self, listening: socket.socket) -> None:
        if listening in self._sockets:
            self._loop.add_reader(listening.fileno(), self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted, (ip, *_) = listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                # The connection stays queued, so without a pause the loop would spin on it.
                self._loop.remove_reader(listening.fileno())
                self._loop.call_later(_PAUSE_SECONDS, self._watch, listening)
                self._on_refusal("anyone", NoRoom(describe(error)))
                return
            try:
                self._headroom.check(accepted.fileno())
                if len(self._opening) >= _MAX_OPENING:
                    raise NoRoom(f"{_MAX_OPENING} handshakes are under way")
            except NoRoom as error:
                accepted.close()
                self._on_refusal(ip, error)
                continue
            task = self._loop.create_task(self._open(sock=accepted))
            self._opening.add(task)
            task.add_done_callback(partial(self._on_opened, accepted, ip))

    def _on_opened(self, accepted: socket.socket, ip: str, task: asyncio.Task[Any]) -> None:
        self._opening.remove(task)
        if task.cancelled():
            accepted.close()
        elif error := task.exception():
            accepted.close()
            self._on_refusal(ip, error)


def _bind(ips: Sequence[str], port: int) -> list[socket.socket]:
    bound: list[socket.socket] = []
    with ExitStack() as undo:
        for ip in ips:
            try:
                bound.append(undo.enter_context(_listen(ip, port or _port_of(bound))))
            except OSError as error:
                # A port that the system chose for one address may be taken at the next.
                may_skip = error.errno in _ABSENT or (bound and not port)
                if not may_skip or (not bound and ip == ips[-1]):
                    raise
        undo.pop_all()
    return bound


def _port_of(bound: list[socket.socket]) -> int:
    return int(bound[0].getsockname()[1]) if bound else 0


def _listen(ip: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    address, _, interface = ip.partition("%")
    where = (address, port, 0, socket.if_nametoindex(interface)) if interface else (ip, port)
    listening = socket.create_server(where, family=family, backlog=socket.SOMAXCONN)
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
    listening.setblocking(False)
    return listening
