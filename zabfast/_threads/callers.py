"""The threads that call one node: which of them may wait for it, and how they are woken."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident

from zabfast._threading import Waker
from zabfast.errors import Stopped

_node_threads: set[int] = set()
_pid = os.getpid()  # kept here, since asking is a system call


class Callers:
    def __init__(self) -> None:
        self._owner = _pid
        self.waker: Waker  # from the node's start on

    @property
    def forked(self) -> bool:
        return _pid != self._owner

    def check(self) -> None:
        """Raises unless this thread can wait for the node."""
        if _pid != self._owner:
            raise Stopped(
                f"this BlockingNode belongs to process {self._owner}, and its thread did not "
                "survive the fork: make nodes after forking"
            )
        if get_ident() in _node_threads:
            raise RuntimeError(
                "a blocking node or client cannot be used from a node's own thread (inside apply, "
                "a query or a future's callback): the node would wait for itself"
            )

    def wake(self, function: Callable[[], object]) -> None:
        """From the node's thread, runs a function that touches a caller's lock, event or queue."""
        self.waker.run(function)


@contextmanager
def own_thread() -> Iterator[None]:
    """Marks this thread as a node's own, which must never wait for a node."""
    _node_threads.add(get_ident())
    try:
        yield
    finally:
        _node_threads.discard(get_ident())


def _after_fork() -> None:
    global _pid
    _pid = os.getpid()
    _node_threads.clear()


os.register_at_fork(after_in_child=_after_fork)
