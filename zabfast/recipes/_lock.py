"""A fair lock with fencing tokens, and an election, which is a lock whose holder others can see."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, overload

from zabfast import BlockingCaller, Session, Stopped
from zabfast.recipes._claims import GONE, Claims, Leader
from zabfast.recipes._recipe import (
    Async,
    Blocking,
    C,
    Named,
    R,
    Recipe,
    check_timeout,
    either,
    watching,
)
from zabfast.recipes._tenant import Tenant, tenant_of

_LOOK_SECONDS = 0.05


class Lost(Recipe[C]):
    """An event that is set once a hold may have lapsed, before anyone else can get the lock.

    It goes by the clock, so it is right even while the loop is blocked. A release freezes it.
    """

    __slots__ = "_at_release", "_released", "_session"

    def __init__(self, owner: C, session: Session[Any]) -> None:
        self._owner, self._session = owner, session
        self._at_release: bool | None = None
        self._released: asyncio.Future[None] | None = None  # made only if a task waits

    def is_set(self) -> bool:
        return self._session.lost if self._at_release is None else self._at_release

    __bool__ = is_set

    @overload
    def wait(self: "Lost[Async]", timeout: float | None = None) -> Coroutine[Any, Any, bool]: ...
    @overload
    def wait(self: "Lost[Blocking]", timeout: float | None = None) -> bool: ...
    def wait(self, timeout: float | None = None) -> Any:
        """Until it is set, the lock is released or the time is up. Gives `is_set()`."""
        wait = self._sleep if isinstance(self._owner, BlockingCaller) else self._wait
        return wait(check_timeout(timeout))

    async def _wait(self, timeout: float | None) -> bool:
        if self._at_release is None:
            self._released = self._released or asyncio.Future()
            loss = asyncio.ensure_future(self._session.wait_lost())
            try:
                await asyncio.wait(
                    (loss, self._released), timeout=timeout, return_when=asyncio.FIRST_COMPLETED
                )
            finally:
                loss.cancel()
        return self.is_set()

    def _sleep(self, timeout: float | None) -> bool:
        """It needs nothing of the caller's own thread, which may be the one that is stuck."""
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while self._at_release is None:
            if (seconds := min(self._session.remaining, end - time.monotonic())) <= 0:
                break
            time.sleep(min(seconds, _LOOK_SECONDS))
        return self.is_set()

    def _fix(self) -> None:
        self._at_release = self._session.lost
        if self._released and not self._at_release:
            self._released.set_result(None)


class Hold(Recipe[C]):
    """One holding of a lock."""

    __slots__ = "_number", "_tenant", "lost", "token"

    token: int
    """Above every earlier hold's. A resource should refuse any below the highest it has seen."""

    def __init__(self, owner: C, tenant: Tenant, number: int, token: int) -> None:
        self._owner, self._tenant, self._number, self.token = owner, tenant, number, token
        self.lost = Lost(owner, tenant.session)

    @property
    def remaining(self) -> float:
        """For how many seconds nobody else can get the lock. 0 once it is lost or released."""
        return self._tenant.session.remaining if self.lost._at_release is None else 0.0

    async def _release(self, _: Async) -> None:
        if self.lost._at_release is None:
            self.lost._fix()
            await self._tenant.let_go(Claims.recipe_release, self._number)

    @overload
    def release(self: "Hold[Async]") -> Coroutine[Any, Any, None]: ...
    @overload
    def release(self: "Hold[Blocking]") -> None: ...
    def release(self) -> Any:
        """It may be repeated. With no quorum it raises nothing, and returns when the lease ends."""
        if not isinstance(self._owner, BlockingCaller):
            return self._release(self._owner)
        with suppress(Stopped):  # closing has ended the session
            self._owner.run(self._release)


class Lock(Named[C]):
    """Waiters get it in the order of their claims. It goes if its process is silent for `ttl`.

    Shared holders hold it together. One object serves many tasks or threads. It is not reentrant.
    """

    _kind = "lock"
    _value: Any = None

    def __init__(
        self,
        caller: C,
        name: str,
        *,
        ttl: float = 10.0,
        shared: bool = False,
        timeout: float | None = None,
    ) -> None:
        super().__init__(caller, name, ttl=ttl)
        self.shared, self.timeout = bool(shared), timeout
        self._entered: dict[object, list[Hold[C]]] = {}  # by task or thread

    @either
    async def acquire(self, caller: Async, timeout: float | None = None) -> Hold[Any]:
        """TimeoutError after `timeout`, or else the lock's own. With 0 it does not wait in line."""
        timeout = check_timeout(self.timeout if timeout is None else timeout)
        if timeout is None:
            return await self._claim(caller, wait=True)
        try:
            async with asyncio.timeout(timeout or self.ttl):
                return await self._claim(caller, wait=timeout > 0)
        except TimeoutError:
            raise self._timed_out(caller, f"was not free in {timeout:g} s") from None

    async def _claim(self, caller: Async, *, wait: bool) -> Hold[C]:
        while True:  # once for each session, since a claim ends with its own
            tenant = await tenant_of(caller, self.ttl)
            session, number = tenant.session, tenant.next_number()
            try:
                token = await tenant.insist(
                    Claims.recipe_claim, self._key, number, self.shared, wait, self._value
                )
                if not token and (wait or token is None) and not session.lost:
                    token = await caller.wait_until(
                        Claims.recipe_token, session.id, number, stale=True
                    )
            except BaseException:
                tenant.send(Claims.recipe_release, number)
                raise
            if token == 0 and not wait:
                raise TimeoutError
            if token and token != GONE and not session.lost:
                return Hold(self._owner, tenant, number, token)

    def __enter__(self: "Lock[Blocking]") -> Hold[Blocking]:
        self._check_with(blocking=True)
        return self._enter(threading.get_ident(), self.acquire())

    def __exit__(self: "Lock[Blocking]", *exception: object) -> None:
        self._leave(threading.get_ident()).release()

    async def __aenter__(self: "Lock[Async]") -> Hold[Async]:
        self._check_with(blocking=False)
        return self._enter(asyncio.current_task(), await self.acquire())

    async def __aexit__(self: "Lock[Async]", *exception: object) -> None:
        await self._leave(asyncio.current_task()).release()

    def _enter(self, user: object, hold: Hold[Any]) -> Hold[C]:
        self._entered.setdefault(user, []).append(hold)
        return hold

    def _leave(self, user: object) -> Hold[C]:
        """Each leaves with its own hold, or one that has lapsed would release its successor's."""
        if user not in self._entered:  # a framework may enter in one task and leave in another
            if len(self._entered) != 1:
                raise RuntimeError("a shared Lock object must be left by the task that entered it")
            [user] = self._entered
        hold = self._entered[user].pop()
        if not self._entered[user]:
            del self._entered[user]
        return hold


class Election(Lock[C]):
    """To hold it is to lead. Anyone can see the leader's `value`, which is plain data."""

    _kind = "election"

    def __init__(self, caller: C, name: str, value: Any = None, *, ttl: float = 10.0) -> None:
        super().__init__(caller, name, ttl=ttl)
        self._value = value

    @either
    async def leader(self, caller: Async) -> Leader | None:
        return await caller.read(Claims.recipe_leader, self._key)

    watch = watching(Claims.recipe_leader)
    """The leader, or None, now and after each change."""

    @overload
    def lead(
        self: "Election[Async]", work: Callable[[Hold[Async]], Awaitable[R]]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def lead(self: "Election[Blocking]", work: Callable[[Hold[Blocking]], R]) -> R: ...
    def lead(self: "Election[Any]", work: Callable[[Any], Any]) -> Any:
        """Runs `work(hold)` whenever this candidate leads, until it ends while still leading.

        When the lead is lost a task is cancelled. A thread should see `hold.lost`, and return.
        """
        if not isinstance(self._owner, BlockingCaller):
            return self._lead(work)
        while True:
            with self as hold:
                result = work(hold)
            if not hold.lost:
                return result

    async def _lead(self: "Election[Async]", work: Callable[[Hold[Async]], Awaitable[R]]) -> R:
        while True:
            async with self as hold:
                task = asyncio.ensure_future(work(hold))
                loss = asyncio.ensure_future(hold.lost.wait())
                try:
                    await asyncio.wait((task, loss), return_when=asyncio.FIRST_COMPLETED)
                finally:
                    loss.cancel()
                    task.cancel()
                    await asyncio.wait([task])
                if not (hold.lost and (task.cancelled() or not task.exception())):
                    return task.result()
