"""A sign of life that commands can see: the cluster ends it when its process falls silent."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from zabfast._client_sessions import Lease
from zabfast._driver.scheduler import Scheduler
from zabfast._replicated.calls import under_session
from zabfast._replicated.dispatch import encode_call
from zabfast.errors import NotCommitted, Stopped, ZabError
from zabfast.machine import StateMachine

M = TypeVar("M", bound=StateMachine | None)
P = ParamSpec("P")
R = TypeVar("R")

_SAFE_SHARE = 0.9  # of the ttl. The rest is for clocks that differ in rate, and for late timers.


class _Leases(Protocol):
    def open(self, lease: Lease) -> Awaitable[int]: ...
    def renew(self, session: int, token: int) -> Awaitable[bool]: ...
    def end(self, session: int, token: int) -> Awaitable[None]: ...


class Lessor(Protocol):
    """What a session needs of a running node or client."""

    @property
    def leases(self) -> _Leases: ...
    @property
    def scheduler(self) -> Scheduler: ...
    @property
    def stopped(self) -> Stopped | None: ...
    @property
    def propose(self) -> Callable[..., asyncio.Future[Any]]: ...
    def random_id(self) -> int: ...


class Session(Generic[M]):
    """Made by `open_session`, and kept alive in the background until it is closed or lost.

    Its lease runs from when the last keepalive that a quorum confirmed was sent. No leader ends the
    session within a `ttl` of that, so it is `lost` here before any command can see it end.
    """

    id: int
    """What commands see as `self.session`. No other session ever has it."""

    _keeper: asyncio.Task[None]
    _lease: Lease

    def __init__(self, engine: Lessor, encoder: object, ttl: float) -> None:
        self.ttl = ttl
        self._engine, self._encoder, self._clock = engine, encoder, engine.scheduler.time
        self._renewed = 0.0
        self._is_lost = False
        self._loss = asyncio.Event()
        self._limit: asyncio.Timeout | None = None

    @property
    def remaining(self) -> float:
        """For how many seconds it is sure to last. Any thread may ask, however busy the loop is."""
        seconds = self._renewed + _SAFE_SHARE * self.ttl - self._clock()
        if seconds <= 0 or self._engine.stopped:
            self._is_lost = True
        return 0.0 if self._is_lost else seconds

    @property
    def lost(self) -> bool:
        """Whether it has ended or may soon have. That is for good: open another."""
        return not self.remaining

    async def wait_lost(self) -> None:
        if not self.lost:
            await self._loss.wait()

    @overload
    def call(
        self,
        command: Callable[Concatenate[M, ...], R],
        /,
        *args: Any,
        timeout: float | None,
        **kwargs: Any,
    ) -> asyncio.Future[R]: ...
    @overload
    def call(
        self, command: Callable[Concatenate[M, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R]: ...
    def call(self, command: Callable[..., R], /, *args: Any, **kwargs: Any) -> asyncio.Future[R]:
        """As `Caller.call`, with `self.session` set. Once it has ended, `NotCommitted`."""
        return self._engine.propose(*self._encode(command, args, kwargs))

    async def close(self) -> None:
        """End it now. If no quorum has heard of that within `ttl`, it is left to expire."""
        self._lose()
        await asyncio.wait([self._keeper])

    async def __aenter__(self) -> "Session[M]":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _encode(
        self, command: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[bytes, float | None]:
        if self.lost:
            raise NotCommitted("the call was never sent, as its session is lost or closed")
        data, timeout = encode_call(self._encoder, command, args, kwargs)
        return under_session(self.id, data), timeout

    async def _open(self) -> None:
        while True:
            # A new token, or a late roll of the last try could pass for one that began just now.
            self._lease = Lease(self._engine.random_id(), round(self.ttl * 1000))
            self._renewed = self._clock()
            self.id = await self._engine.leases.open(self._lease)
            # If that took long, as in an election, little may be left of the lease.
            while self._clock() - self._renewed > self.ttl / 3:
                if not await self._renew():
                    break
            else:
                self._keeper = asyncio.create_task(self._keep())
                return

    async def _renew(self) -> bool:
        sent = self._clock()
        if is_open := await self._engine.leases.renew(self.id, self._lease.token):
            self._renewed = sent
        return is_open

    async def _keep(self) -> None:
        try:
            with suppress(TimeoutError, ZabError):
                async with asyncio.timeout(None) as self._limit:
                    await self._renew_in_time(self._limit)
        finally:
            self._limit = None
            self._lose()
        # Nobody need wait for the rest of its ttl.
        with suppress(TimeoutError, ZabError):
            async with asyncio.timeout(self.ttl):
                await self._engine.leases.end(self.id, self._lease.token)

    async def _renew_in_time(self, limit: asyncio.Timeout) -> None:
        while seconds := self.remaining:
            limit.reschedule(asyncio.get_running_loop().time() + seconds)
            await asyncio.sleep(self._renewed + self.ttl / 3 - self._clock())
            if self.lost or not await self._renew():
                return

    def _lose(self) -> None:
        self._is_lost = True
        self._loss.set()
        if self._limit and not self._limit.expired():
            self._limit.reschedule(0)
