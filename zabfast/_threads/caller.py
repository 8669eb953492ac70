"""Which threads may wait for a node: none of a forked child's, and no node's own."""

import os
from threading import get_ident

from zabfast.errors import Stopped

node_threads: set[int] = set()
pid = os.getpid()  # kept here, since asking is a system call


def check(owner: int) -> None:
    """Raises unless this thread can wait for a node that process `owner` made."""
    if pid != owner:
        raise Stopped(
            f"this BlockingNode belongs to process {owner}, and its thread did not survive the "
            "fork: make nodes after forking"
        )
    if get_ident() in node_threads:
        raise RuntimeError(
            "a BlockingNode cannot be used from a node's own thread (inside apply, a query or a "
            "future's callback): the node would wait for itself"
        )


def _after_fork() -> None:
    global pid
    pid = os.getpid()
    node_threads.clear()


os.register_at_fork(after_in_child=_after_fork)
