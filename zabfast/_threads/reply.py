"""A `concurrent.futures.Future` that is cheap to make and to resolve."""

import asyncio
import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from zabfast._threads import caller
from zabfast.errors import Stopped

T = TypeVar("T")

log = logging.getLogger("zabfast")


class Reply(Future[T]):
    """The outcome of a call, which has its place in the order and so cannot be cancelled.

    The base class builds a `Condition` and two lists for each future, which takes longer than
    replicating an entry. Here all share one bare lock, and the lists are made on first use. That
    serves the inherited methods, and `concurrent.futures.wait` and `as_completed`, which reach
    for the same attributes.
    """

    _condition: Any = threading.RLock()
    _state = "RUNNING"
    _result: Any = None
    _exception: BaseException | None = None
    _audience: tuple[list[Any], list[Callable[[Future[T]], object]]] | None = None

    def __init__(self) -> None:
        self._pid = caller.pid

    @property
    def _waiters(self) -> list[Any]:  # type: ignore[override]
        return self._lists()[0]

    @property
    def _done_callbacks(self) -> list[Callable[[Future[T]], object]]:
        return self._lists()[1]

    def _lists(self) -> tuple[list[Any], list[Callable[[Future[T]], object]]]:
        self._audience = self._audience or ([], [])  # every caller holds the lock
        return self._audience

    def result(self, timeout: float | None = None) -> T:
        if self._state != "FINISHED":
            self._wait(timeout)
        if self._exception is not None:
            raise self._exception
        return self._result  # type: ignore[no-any-return]

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._state != "FINISHED":
            self._wait(timeout)
        return self._exception

    def _wait(self, timeout: float | None) -> None:
        caller.check(self._pid)
        finished = threading.Lock()
        finished.acquire()

        def wake(_: object) -> None:
            finished.release()

        self.add_done_callback(wake)
        if finished.acquire(timeout=-1 if timeout is None else max(timeout, 0)):
            return
        with self._condition:
            if self._state != "FINISHED":
                self._done_callbacks.remove(wake)  # or polling would pile them up
                raise TimeoutError

    def settle(self, result: T | None, error: BaseException | None = None) -> None:
        with self._condition:
            self._result, self._exception = result, error
            self._state = "FINISHED"  # last, since `result` reads it without the lock
            for waiter in self._waiters:
                waiter.add_result(self) if error is None else waiter.add_exception(self)
            callbacks = self._done_callbacks
        for callback in callbacks:
            try:
                callback(self)
            except Exception:
                log.exception("a future's callback raised")

    def follow(self, source: asyncio.Future[T]) -> None:
        """Takes the outcome of `source`, which is done."""
        if source.cancelled():
            self.settle(None, Stopped("the node was closed"))
        elif (error := source.exception()) is not None:
            self.settle(None, error)
        else:
            self.settle(source.result())


class Relay:
    """Passes outcomes on to replies with one loop callback a frame, in place of one a call.

    It watches only the first source that is not done, so they must finish in order.
    """

    def __init__(self) -> None:
        self.sources: deque[asyncio.Future[Any]] = deque()
        self.replies: deque[Reply[Any]] = deque()

    def run(self, _: object = None) -> None:
        sources, replies, watched = self.sources, self.replies, []
        with Reply._condition:
            while sources and sources[0].done():
                source, reply = sources.popleft(), replies.popleft()
                if reply._audience or source.exception():
                    watched.append((source, reply))
                else:
                    reply._result = source.result()
                    reply._state = "FINISHED"
        if sources:
            sources[0].add_done_callback(self.run)
        for source, reply in watched:  # outside the lock, since this runs users' callbacks
            reply.follow(source)


def _after_fork() -> None:
    Reply._condition = threading.RLock()  # a thread that is gone may have held the old one


os.register_at_fork(after_in_child=_after_fork)
