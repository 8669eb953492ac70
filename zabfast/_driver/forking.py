"""Keeps a forked child away from its parent's nodes."""

import atexit
import os
import socket
import sys
from contextlib import closing
from weakref import WeakSet

from zabfast._driver.replica import Replica
from zabfast.errors import Stopped

_REASON = "this process is a fork, and a node works only in the process that opened it"

running: WeakSet[Replica] = WeakSet()


def _disown(replica: Replica) -> None:
    replica.disown(Stopped(_REASON))
    # Each descriptor now leads to /dev/null. It stays open because its owner may yet close it.
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in replica.descriptors():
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
