"""Runs a node or a client on its own thread, and carries other threads' calls to it in batches."""

import asyncio
from _thread import RLock
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

import uvloop

from zabfast._native.cpython_internals.futures import Reply
from zabfast._threading import Thread, Waker, start_thread
from zabfast._threads.callers import Callers, own_thread
from zabfast._threads.loan import Loan
from zabfast._threads.writes import Writes, pass_on
from zabfast.caller import Caller
from zabfast.errors import NotCommitted, Stopped

T = TypeVar("T")


class Bridge:
    """The public methods are for other threads. The coroutines run on the node's own."""

    def __init__(self, node: Caller[Any], noun: str, thread_name: str, timeout: float) -> None:
        self.callers = Callers()
        self.lend: Callable[[], Loan | None] | None = None
        """If set, it is tried after each call that had the loop to itself."""
        self._node, self._noun, self._thread_name = node, noun, thread_name
        self._thread: Thread | None = None
        self._started: Reply[None] = Reply(self.callers)
        self._tasks: set[asyncio.Task[Any]] = set()

        # The lock guards the five attributes after it. It is the one written in C, which gevent
        # leaves alone, and which Ctrl-C cannot leave locked. Nobody waits while holding it.
        self._lock = RLock()
        self._loop: asyncio.AbstractEventLoop | None = None  # set while calls are accepted
        self._closing = False
        self._writes = Writes(node, self.callers, self._lock, self._announce_writes, timeout)
        self._scheduled: set[object] = set()  # callbacks that have yet to run
        self.loan: Loan | None = None  # while the loop stands still for it

        self.submit, self.write = self._writes.submit, self._writes.add
        self._context = Context()  # so that the node's work holds none of a writer's variables
        self._held_up = asyncio.Event()
        self._told_to_close = asyncio.Event()

    def start(self) -> None:
        self.callers.check()
        if self._thread:
            raise Stopped(f"a {self._noun} starts only once: make a new one")
        self.callers.waker = Waker()
        self._thread = start_thread(self._thread_name, self._main)
        try:
            self._started.result()
        except BaseException:
            self._ask_to_close()
            if self._started.done():  # otherwise this is Ctrl-C, which must not wait for recovery
                self._thread.join()
            raise

    def close(self) -> None:
        if self.callers.forked:
            return  # a forked child that leaves a `with` block has nothing of its own to close
        self.callers.check()
        self._ask_to_close()
        if self._thread:
            self._thread.join()

    def _ask_to_close(self) -> None:
        with self._lock:
            self._closing = True
            self._recall()
            if self._loop is not None:
                self._loop.call_soon_threadsafe(self._told_to_close.set)

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            raise Stopped(f"the {self._noun} {'is closed' if self._closing else 'is not started'}")
        return self._loop

    def _announce_writes(self) -> None:
        self._recall()
        self._running_loop().call_soon_threadsafe(self._pump, context=self._context)

    def spawn(
        self, work: Callable[[], Awaitable[T]], *, lend: bool = False
    ) -> tuple[Reply[T], Callable[[], None]]:
        """Starts `work` on the loop. Gives its reply, and a function that cancels it.

        `lend` says that a loan could serve the next such call, and so is worth making.
        """
        self.callers.check()
        reply: Reply[T] = Reply(self.callers)
        task: asyncio.Task[T]

        async def wrapped() -> T:
            return await work()

        def begin() -> None:
            nonlocal task
            task = asyncio.create_task(wrapped())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(partial(self._answer if lend else pass_on, reply))

        def cancel() -> None:
            if not reply.done() and not self.callers.forked:
                with suppress(Stopped):  # closing cancels every task
                    self._schedule(lambda: task.cancel())

        self._schedule(begin)
        return reply, cancel

    def _schedule(self, callback: Callable[[], object]) -> None:
        def run() -> None:
            with self._lock:
                self._scheduled.discard(run)
            callback()

        with self._lock:
            self._recall()
            self._running_loop().call_soon_threadsafe(run)
            self._scheduled.add(run)

    def _recall(self) -> None:
        if self.loan:
            self.loan.recall()

    def _answer(self, reply: Reply[Any], source: asyncio.Future[Any]) -> None:
        """The loan is ready before the caller wakes, or its next call would always come first."""
        loan = self.lend() if self.lend and self._is_idle() else None
        if loan:
            with self._lock:
                self.loan = loan
                if not self._is_idle():
                    loan.recall()
        pass_on(reply, source)
        if loan:
            loan.wait_for_return()
            self.loan = None

    def _is_idle(self) -> bool:
        return not (self._writes or self._tasks or self._scheduled or self._closing)

    def run(self, work: Callable[[], Awaitable[T]], *, lend: bool = False) -> T:
        reply, cancel = self.spawn(work, lend=lend)
        try:
            return reply.result()
        finally:
            cancel()  # after Ctrl-C

    def _main(self) -> None:
        try:
            with own_thread():
                uvloop.run(self._serve())
        except BaseException as error:
            if self._started.done():
                raise
            self._started.finish(None, error)
        finally:
            self.callers.waker.close()

    async def _serve(self) -> None:
        async with self._node:
            pump = asyncio.create_task(self._pump_when_room())
            try:
                with self._lock:
                    self._loop = asyncio.get_running_loop()
                self._started.finish(None)
                if not self._closing:
                    await self._told_to_close.wait()
            finally:
                pump.cancel()
                self._refuse_calls()
        await asyncio.sleep(0)  # lets the node's own errors reach those who wait
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _refuse_calls(self) -> None:
        with self._lock:
            self._loop = None
            self._writes.take()
        while self._writes.taken:
            self._writes.fail_first(NotCommitted(f"the {self._noun} was closed first"))

    def _pump(self) -> None:
        """Proposes the inbox in this very turn, since a writer may take the GIL before the next."""
        if not self._writes.taken:
            self._writes.take()
            self._propose_taken()
        if self._writes.taken:
            self._held_up.set()

    def _propose_taken(self) -> None:
        self._writes.propose_taken(self._node._engine.has_room, self._answer if self.lend else None)

    async def _pump_when_room(self) -> None:
        while True:
            await self._held_up.wait()
            self._held_up.clear()
            while self._writes.taken:
                await self._wait_for_backlog()
                self._propose_taken()
            self._pump()

    async def _wait_for_backlog(self) -> None:
        """Returns when the node has room, or the first call in line has failed."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._writes.patience()):
                    await self._node.writable()
        except Exception as error:
            self._writes.fail_first(error)
