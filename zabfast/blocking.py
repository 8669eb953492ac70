"""A node for threaded programs, and the calls that it has in common with a client for them."""

import asyncio
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Self, TypeAlias, overload

from zabfast._native.callers.entries import as_entries
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import MAX_ENTRY_BYTES
from zabfast._replicated.dispatch import encode_call
from zabfast._threads.bridge import Bridge
from zabfast.caller import Bytes, Caller, M, P, R
from zabfast.config import Config
from zabfast.node import Node
from zabfast.session import Session
from zabfast.status import Stats, Status

if TYPE_CHECKING:
    from numpy.typing import NDArray

Entries: TypeAlias = "Iterable[Bytes] | NDArray[Any]"


class BlockingCaller(Generic[M]):
    """Code that is written for one takes a `BlockingNode` or a `BlockingClient`.

    Writes from all threads share frames, and each thread's writes apply in its call order. When
    the backlog is full, writers wait. Ctrl-C interrupts any wait; a write may then still commit.
    """

    _caller: Caller[M]
    _bridge: Bridge

    def start(self) -> None:
        """It does not wait for a quorum."""
        self._bridge.start()

    def close(self) -> None:
        self._bridge.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def submit(self, data: Bytes, timeout: float | None = None) -> Future[Any]:
        """Gives `data` its place in the order, and returns the future of `apply`'s result."""
        return self._bridge.submit(data, timeout)

    def submit_many(self, entries: Entries, timeout: float | None = None) -> Future[range]:
        """As `submit`, for entries that commit together. The result is their zxids."""
        copy = as_entries(entries)
        if isinstance(copy, list):
            size = sum(map(len, copy))
        elif (size := copy.nbytes) <= MAX_ENTRY_BYTES:
            copy = copy.copy()
        return self._bridge.write(self._caller.propose_many, copy, size, timeout)

    @overload
    def submit_call(
        self,
        command: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> Future[R]: ...
    @overload
    def submit_call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[R]: ...
    def submit_call(self, command: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        """As `submit`, for a command."""
        return self.submit(*encode_call(self._caller._encoder, command, args, kwargs))

    def propose(self, data: Bytes, timeout: float | None = None) -> Any:
        return self.submit(data, timeout).result()

    def propose_many(self, entries: Entries, timeout: float | None = None) -> range:
        return self.submit_many(entries, timeout).result()

    @overload
    def call(
        self,
        command: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> R: ...
    @overload
    def call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    def call(self, command: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        result: R = self.propose(*encode_call(self._caller._encoder, command, args, kwargs))
        return result

    @overload
    def read(
        self, query: Callable[Concatenate[M, ...], R], /, *args: Any, stale: bool, **kwargs: Any
    ) -> R: ...
    @overload
    def read(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> R: ...
    @overload
    def read(
        self, query: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    def read(self, query: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        return self._read(query, args, kwargs)

    def _read(self, query: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        return self._bridge.run(lambda: self._caller.read(query, *args, **kwargs))

    def _on_loop(self, function: Callable[[], R]) -> R:
        async def work() -> R:
            return function()

        return self._bridge.run(work)

    def sync(self, timeout: float | None = None) -> int:
        return self._bridge.run(lambda: self._caller.sync(timeout))

    def status(self) -> Status:
        return self._on_loop(lambda: self._caller.status())

    def subscribe(self, after: int = 0, timeout: float | None = None) -> Iterator[Batch]:
        """Every committed entry beyond the zxid `after`, in order, or else `Compacted`.

        It ends with TimeoutError if nothing comes for `timeout` seconds. The default is no limit.
        """
        return self._each_of(self._on_loop(lambda: self._caller.subscribe(after)), timeout)

    def wait_until(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None = None,
        stale: bool = False,
        **kwargs: Any,
    ) -> R:
        """The first true result of a `@query`. After `timeout`, if one is given, TimeoutError."""
        return self.run(
            lambda it: it.wait_until(query, *args, timeout=timeout, stale=stale, **kwargs)
        )

    def watch(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None = None,
        stale: bool = False,
        **kwargs: Any,
    ) -> Iterator[R]:
        """A `@query`'s result now, and each time it differs. `timeout` is as for `subscribe`."""
        results = self._on_loop(lambda: self._caller.watch(query, *args, stale=stale, **kwargs))
        return self._each_of(results, timeout)

    def open_session(self, ttl: float = 10.0, timeout: float | None = None) -> "BlockingSession[M]":
        """A session that commands can see. It ends once no quorum has heard from here for `ttl`."""
        return BlockingSession(self, self.run(lambda it: it.open_session(ttl, timeout)))

    def run(self, work: Callable[[Caller[M]], Awaitable[R]]) -> R:
        """Runs `await work(caller)` on the loop of the `Node` or `Client` that is behind this one.

        So code that is written for asyncio serves threads too. It must not block that loop.
        """
        return self._bridge.run(lambda: work(self._caller))

    def _each_of(self, items: AsyncIterator[R], timeout: float | None) -> Iterator[R]:
        return (self._bridge.run(lambda: asyncio.wait_for(anext(items), timeout)) for _ in count())


class BlockingSession(Generic[M]):
    """`Session`'s calls, blocking and thread-safe. In a forked child it is `lost`."""

    def __init__(self, caller: BlockingCaller[M], session: Session[M]) -> None:
        self._caller, self._session = caller, session
        self.id, self.ttl = session.id, session.ttl

    @property
    def remaining(self) -> float:
        return self._session.remaining

    @property
    def lost(self) -> bool:
        return self._session.lost

    @overload
    def call(
        self,
        command: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> R: ...
    @overload
    def call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    def call(self, command: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        result: R = self._caller.propose(*self._session._encode(command, args, kwargs))
        return result

    def close(self) -> None:
        if not self.lost:
            self._caller.run(lambda _: self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class BlockingNode(BlockingCaller[M]):
    """`Node`'s calls, blocking and thread-safe, over one `Node` on a thread of its own."""

    @overload
    def __init__(self: "BlockingNode[None]", config: Config) -> None: ...
    @overload
    def __init__(self, config: Config, machine: M) -> None: ...
    def __init__(self, config: Config, machine: Any = None) -> None:
        self.config = config
        self._node: Node[M] = Node(config, machine)
        self._caller = self._node
        self._bridge = Bridge(self._node, "node", f"zabfast-node-{config.id}", config.call_timeout)
        if type(self).submit is BlockingCaller.submit:  # which spares each call a Python frame
            vars(self)["submit"] = self._bridge.submit

    def inspect(self, look: Callable[[M], R]) -> R:
        """Runs `look(machine)` between entries, which is the only safe way to see the machine."""

        def look_if_whole() -> R:
            self._node._replica.check_running()  # a halt may have left an entry half applied
            return look(self._node.machine)

        return self._on_loop(look_if_whole)

    @property
    def address(self) -> str:
        return self._node.address

    def now(self) -> float:
        return self._on_loop(self._node.now)

    def stats(self) -> Stats:
        return self._on_loop(self._node.stats)

    def wait_for(
        self, condition: Callable[[Status], object], timeout: float | None = None
    ) -> Status:
        """Waits until `condition(status)` holds, looking now and after each change.

        Unlike `status` followed by `changed`, this cannot miss a change in between.
        """

        async def wait() -> Status:
            status = self._node.status()
            while not condition(status):
                status = await self._node.changed()
            return status

        return self._bridge.run(lambda: asyncio.wait_for(wait(), timeout))

    def changed(self, timeout: float | None = None) -> Status:
        return self._bridge.run(lambda: asyncio.wait_for(self._node.changed(), timeout))

    def wait_stopped(self) -> None:
        self._bridge.run(self._node.wait_stopped)

    def trim(self, zxid: int, timeout: float | None = None) -> None:
        self._bridge.run(lambda: self._node.trim(zxid, timeout))

    def while_leader(self, work: Callable[[int, threading.Event], R]) -> R:
        """Runs `work(epoch, lost)` on this thread whenever this node leads, until it returns.

        A thread cannot be cancelled, so `lost` is set instead when leadership ends. `work` should
        then return. That result is ignored, and the wait for leadership resumes.
        """
        terms: queue.SimpleQueue[tuple[int, threading.Event] | None] = queue.SimpleQueue()
        wake = self._bridge.callers.wake

        async def lead(epoch: int) -> None:
            lost = threading.Event()
            wake(partial(terms.put, (epoch, lost)))
            try:
                await asyncio.Future()
            finally:
                wake(lost.set)

        ended, cancel = self._bridge.spawn(lambda: self._node.while_leader(lead))
        try:
            ended.add_done_callback(lambda _: terms.put(None))
            for epoch, lost in iter(terms.get, None):
                if not lost.is_set():
                    result = work(epoch, lost)
                    if not lost.is_set():
                        return result
            raise ended.exception() or AssertionError("only an error ends the wait")
        finally:
            cancel()

    def add_observer(self, id: int, address: str, timeout: float | None = None) -> None:
        self._bridge.run(lambda: self._node.add_observer(id, address, timeout))

    def promote(self, id: int, timeout: float | None = None) -> None:
        self._bridge.run(lambda: self._node.promote(id, timeout))

    def remove(self, id: int, timeout: float | None = None) -> None:
        self._bridge.run(lambda: self._node.remove(id, timeout))

    def transfer_leadership(self, id: int, timeout: float | None = None) -> None:
        self._bridge.run(lambda: self._node.transfer_leadership(id, timeout))
