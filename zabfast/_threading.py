"""Threads that are real even under gevent, which turns `threading` into greenlets.

A node's loop and its disk work wait in C, so as greenlets they would stop the whole process.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any


def _gevent() -> Any:
    """The module, if it has patched `threading`. A server may do that after importing us."""
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_module_patched("threading") else None


def has_gevent() -> bool:
    return _gevent() is not None


class _ThreadBesideGevent:
    def __init__(self, function: Callable[[], object]) -> None:
        self._alive = True
        _gevent().monkey.get_original("_thread", "start_new_thread")(self._run, (function,))

    def _run(self, function: Callable[[], object]) -> None:
        try:
            function()
        finally:
            self._alive = False

    def is_alive(self) -> bool:
        return self._alive

    def join(self) -> None:
        while self._alive:
            time.sleep(0.001)  # which lets other greenlets run


Thread = threading.Thread | _ThreadBesideGevent


def start_thread(name: str, function: Callable[[], object]) -> Thread:
    """Runs `function` on a daemon thread of the operating system."""
    if _gevent():
        return _ThreadBesideGevent(function)
    thread = threading.Thread(target=function, name=name, daemon=True)
    thread.start()
    return thread


class Waker:
    """Lets such a thread wake the program's own threads, which under gevent are greenlets.

    Their locks and events are safe only on the thread that made this, so waking is done there.
    """

    def __init__(self) -> None:
        self._gevent = _gevent()
        if self._gevent:
            self._loop = self._gevent.get_hub().loop
            # With nothing of its own to wait for, gevent would take a wait for a deadlock.
            self._keepalive = self._loop.async_()
            self._keepalive.start(lambda: None)

    def run(self, wake: Callable[[], object]) -> None:
        if self._gevent:
            self._loop.run_callback_threadsafe(self._gevent.spawn_raw, wake)
        else:
            wake()

    def close(self) -> None:
        if self._gevent:
            self.run(self._keepalive.close)
