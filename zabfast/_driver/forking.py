"""Keeps a forked child away from its parent's nodes and clients."""

import atexit
import os
import socket
import sys
from contextlib import closing
from typing import Protocol
from weakref import WeakSet

from zabfast.errors import Stopped

_REASON = "this process is a fork, and a node or a Client works only in the process that opened it"


class Owned(Protocol):
    def disown(self, error: Stopped) -> None: ...
    def descriptors(self) -> list[int]: ...


running: WeakSet[Owned] = WeakSet()


def _disown(owned: Owned) -> None:
    owned.disown(Stopped(_REASON))
    # Each descriptor now leads to /dev/null. It stays open because its owner may yet close it.
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in owned.descriptors():
        if fd >= 0:
            os.dup2(nothing, fd, inheritable=False)
    os.close(nothing)


def _restart_resolver() -> None:
    """At exit libuv joins its resolver threads, and in a forked child, which has none, it crashes.

    Any request makes it start new ones, so the child makes one that needs no network.
    """
    numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
    with closing(sys.modules["uvloop"].new_event_loop()) as loop:
        loop.run_until_complete(loop.getnameinfo(("127.0.0.1", 0), numeric))


def _after_fork() -> None:
    if "uvloop" in sys.modules:
        atexit.register(_restart_resolver)
    while running:
        _disown(running.pop())


os.register_at_fork(after_in_child=_after_fork)
