"""The session that a caller's recipes share, one for each ttl, and calls that must reach it."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from zabfast import Caller, NotCommitted, OutcomeUnknown, ResultLost, Session, ZabError

R = TypeVar("R")

_tenants: dict[tuple[Caller[Any], float], "asyncio.Task[Tenant]"] = {}
_tasks: set[asyncio.Task[Any]] = set()  # the loop holds them only weakly


class Tenant:
    def __init__(self, caller: Caller[Any], session: Session[Any]) -> None:
        self.caller, self.session = caller, session
        self.next_number = partial(next, count(1))

    async def insist(self, command: Callable[..., R], *args: Any) -> R | None:
        """For a command that is safe to repeat. None if its result or the session is lost."""
        while True:
            try:
                if not self.caller.has_room:
                    await self.caller.writable()
                return await self.session.call(command, *args, timeout=math.inf)
            except OutcomeUnknown:
                continue
            except ResultLost:
                return None
            except NotCommitted:
                if self.session.lost:
                    return None
                raise

    def send(self, command: Callable[..., Any], *args: Any) -> None:
        """Likewise in the background. It takes its place in the order now, if it can."""

        def check(call: asyncio.Future[Any]) -> None:
            if call.exception():
                spawn(self.insist(command, *args))

        try:
            self.session.call(command, *args, timeout=math.inf).add_done_callback(check)
        except ZabError:
            if not self.session.lost:
                spawn(self.insist(command, *args))

    async def let_go(self, command: Callable[..., Any], *args: Any) -> None:
        """Waits only while the session lasts, since its end does the same as the command."""
        try:
            await self.session.call(command, *args, timeout=self.session.remaining)
        except ZabError:
            self.send(command, *args)
        except asyncio.CancelledError:
            self.send(command, *args)
            raise


async def tenant_of(caller: Caller[Any], ttl: float) -> Tenant:
    """One whose session is not lost. It waits for a quorum if it must open one."""
    key = caller, ttl
    while True:
        if (opening := _tenants.get(key)) is None:
            opening = _tenants[key] = spawn(_open(caller, ttl))
        tenant = opening.result() if opening.done() else await asyncio.shield(opening)
        if not tenant.session.lost:
            return tenant
        _forget(key, opening)


async def _open(caller: Caller[Any], ttl: float) -> Tenant:
    forget = partial(_forget, (caller, ttl), asyncio.current_task())
    try:
        session = await caller.open_session(ttl, math.inf)
    except BaseException:
        forget()
        raise
    spawn(session.wait_lost()).add_done_callback(lambda _: forget())
    return Tenant(caller, session)


def _forget(key: tuple[Caller[Any], float], opening: object) -> None:
    if _tenants.get(key) is opening:
        del _tenants[key]


def spawn(work: Coroutine[Any, Any, R]) -> asyncio.Task[R]:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_reap)
    return task


def _reap(task: asyncio.Task[Any]) -> None:
    """A caller that has stopped, or that was misused, says so to whoever calls it next."""
    _tasks.discard(task)
    with suppress(ZabError, TypeError, ValueError, asyncio.CancelledError):
        task.result()
