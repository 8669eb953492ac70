"""The calls that a `Node` and a `Client` have in common."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    cast,
    overload,
)

from zabfast._client_sessions import LEAST_TTL, MOST_TTL
from zabfast._driver.watchers import FIRST, UNTIL_TRUE
from zabfast._native.wire.batch import Batch
from zabfast._replicated.dispatch import caller, encode_call
from zabfast.errors import NotCommitted, Stopped
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated
from zabfast.session import Lessor, Session
from zabfast.status import Status

if TYPE_CHECKING:
    from numpy.typing import NDArray

M = TypeVar("M", bound=StateMachine | None)
P = ParamSpec("P")
R = TypeVar("R")
Bytes = bytes | bytearray | memoryview
Wait = Callable[[bool, Any], Awaitable[tuple[Any, object]]]
"""Takes `stale` and the mark of the last result. Gives the next result, and its mark."""

_CLOSING_SECONDS = 1.0  # for the cluster to hear that sessions have ended

if TYPE_CHECKING:

    class Outcome(asyncio.Future[R], Coroutine[Any, Any, R]):
        """A call's future, which `create_task` takes too."""


class Engine(Lessor, Protocol):
    """A running node or client."""

    @property
    def propose_many(self) -> Callable[..., asyncio.Future[range]]: ...
    @property
    def sync(self) -> Callable[..., asyncio.Future[int]]: ...
    @property
    def has_room(self) -> Callable[[], bool]: ...
    def next_progress(self) -> Awaitable[None]: ...
    def status(self) -> Status: ...
    def diagnose(self) -> str: ...


class _NotStarted:
    """Stands in for the engine, so that the hot calls need no check of their own."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Stopped("it has not started: use `async with`, or await its `start()`")


NOT_STARTED: Any = _NotStarted()


class Caller(ABC, Generic[M]):
    """Code that is written for one takes a `Node` or a `Client`.

    A `timeout` is in seconds. None means `call_timeout`, and `math.inf` waits for ever.
    """

    _engine: Engine = NOT_STARTED
    _encoder: object  # a machine, by whose class calls are encoded
    _call_timeout: float

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def status(self) -> Status:
        return self._engine.status()

    def _begin(self, engine: Engine) -> None:
        """It spares each of the hot calls a Python frame. Overrides are left alone."""
        self._engine, call = engine, caller(self._encoder, engine.propose)
        for name, native in ("propose", engine.propose), ("call", call), ("sync", engine.sync):
            if getattr(type(self), name) is getattr(Caller, name):
                vars(self)[name] = native

    # Writing

    def propose(self, data: Bytes, timeout: float | None = None) -> asyncio.Future[Any]:
        """Replicate an entry. Gives `apply`'s result, or the zxid with no machine.

        The entry takes its place in the order now, whether or not the result is awaited.
        """
        return self._engine.propose(data, timeout)

    def propose_many(
        self, entries: "Iterable[Bytes] | NDArray[Any]", timeout: float | None = None
    ) -> asyncio.Future[range]:
        """Replicate all of the entries or none, an array's by row. Gives their zxids."""
        return self._engine.propose_many(entries, timeout)

    @overload
    def call(
        self,
        command: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> "Outcome[R]": ...
    @overload
    def call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Outcome[R]": ...
    def call(self, command: Callable[..., R], /, *args: Any, **kwargs: Any) -> "Outcome[R]":
        """Run a `@command` of a `Replicated` machine on every replica. Gives its result."""
        data, timeout = encode_call(self._encoder, command, args, kwargs)
        return cast("Outcome[R]", self._engine.propose(data, timeout))

    @property
    def has_room(self) -> bool:
        """Whether the backlog would take the next call, whatever its size."""
        return self._engine.has_room()

    async def writable(self) -> None:
        """Wait until `has_room`."""
        while not self.has_room:
            await self._engine.next_progress()

    # Reading

    def sync(self, timeout: float | None = None) -> asyncio.Future[int]:
        """Wait until reads here show every write acknowledged anywhere before the call."""
        return self._engine.sync(timeout)

    @overload
    async def read(
        self, query: Callable[Concatenate[M, ...], R], /, *args: Any, stale: bool, **kwargs: Any
    ) -> R: ...
    @overload
    async def read(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> R: ...
    @overload
    async def read(
        self, query: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def read(self, query: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """Run a `@query` of a `Replicated` machine, after a `sync()` unless `stale`."""
        stale = bool(kwargs.pop("stale", False))
        return await self._read(query, args, kwargs, stale)

    def subscribe(self, after: int = 0) -> AsyncIterator[Batch]:
        """Every committed entry beyond the zxid `after`, in order, or else `Compacted`.

        A position that this log has never held is a ValueError.
        """
        return self._subscribe(check_zxid(after))

    # Waiting. These write nothing, and go on through any change of leader.

    async def wait_until(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None = None,
        stale: bool = False,
        **kwargs: Any,
    ) -> R:
        """The first true result of a `@query`. After `timeout`, if one is given, TimeoutError.

        The query runs as `read` does, and then after changes. It may miss a state that is brief.
        """
        waiting = self._waiter(query, args, kwargs)
        result: R
        if timeout is None:
            result, _ = await waiting(stale, UNTIL_TRUE)
        else:
            async with time_limit(timeout):
                result, _ = await waiting(stale, UNTIL_TRUE)
        return result

    def watch(
        self,
        query: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        stale: bool = False,
        **kwargs: Any,
    ) -> AsyncIterator[R]:
        """A `@query`'s result now, and each time it differs. A slow reader gets only the latest."""
        return _Watch(self._waiter(query, args, kwargs), stale)

    async def open_session(self, ttl: float = 10.0, timeout: float | None = None) -> Session[M]:
        """A session that commands can see. It ends once no quorum has heard from here for `ttl`."""
        if not isinstance(self._encoder, Replicated):
            raise TypeError("a session needs a machine that is a Replicated")
        if not isinstance(ttl, int | float) or not LEAST_TTL <= ttl <= MOST_TTL:
            raise ValueError(f"ttl must be from {LEAST_TTL} to {MOST_TTL} seconds, not {ttl!r}")
        if self._engine.stopped:
            raise Stopped(*self._engine.stopped.args)
        session: Session[M] = Session(self._engine, self._encoder, ttl)
        try:
            async with time_limit(self._call_timeout if timeout is None else timeout):
                await session._open()
        except TimeoutError:
            raise NotCommitted(f"no session was opened; {self._engine.diagnose()}") from None
        self._sessions[session._keeper] = session
        session._keeper.add_done_callback(self._sessions.pop)
        return session

    @cached_property
    def _sessions(self) -> dict[asyncio.Task[None], Session[M]]:
        return {}

    async def _close_sessions(self) -> None:
        if self._sessions and not self._engine.stopped:
            for session in self._sessions.values():
                session._lose()
            await asyncio.wait(self._sessions, timeout=_CLOSING_SECONDS)

    @abstractmethod
    def _waiter(
        self, query: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Wait: ...

    @abstractmethod
    async def _read(
        self, query: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any], stale: bool
    ) -> R: ...

    @abstractmethod
    def _subscribe(self, after: int) -> AsyncIterator[Batch]: ...


class _Watch(AsyncIterator[Any]):
    """Not a generator, which would end for good once a wait for it had timed out."""

    def __init__(self, wait: Wait, stale: bool) -> None:
        self._wait, self._stale, self._last = wait, stale, FIRST

    async def __anext__(self) -> Any:
        while True:
            last = self._last
            result, mark = await self._wait(self._stale, last)
            if last is self._last:  # or another task has got this one already
                self._stale, self._last = True, mark
                return result


def time_limit(seconds: float) -> asyncio.Timeout:
    if not seconds >= 0:
        raise ValueError(f"timeout must be a number of seconds, not {seconds}")
    return asyncio.timeout(None if seconds == math.inf else seconds)


def check_zxid(zxid: int) -> int:
    if not isinstance(zxid, int) or not 0 <= zxid < 2**63:
        raise ValueError(f"{zxid!r} is not a zxid")
    return zxid
