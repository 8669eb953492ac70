import asyncio
from collections.abc import Callable, Sized
from contextlib import AbstractContextManager
from typing import Any, final

from zabfast._native.cpython_internals.futures import Reply
from zabfast._threads.callers import Callers

@final
class Write: ...

@final
class Writes:
    def __init__(
        self,
        node: object,
        callers: Callers,
        lock: AbstractContextManager[object],
        announce: Callable[[], None],
        timeout: float,
    ) -> None: ...
    @property
    def taken(self) -> Sized: ...
    def __len__(self) -> int: ...
    def submit(self, data: object, timeout: float | None = None) -> Reply[Any]: ...
    def add(
        self,
        propose: Callable[[Any, float | None], asyncio.Future[Any]],
        data: object,
        size: int,
        timeout: float | None,
    ) -> Reply[Any]: ...
    def take(self) -> None: ...
    def propose_taken(
        self,
        has_room: Callable[[], bool],
        answer_lone: Callable[[Reply[Any], asyncio.Future[Any]], None] | None,
    ) -> None: ...
    def patience(self) -> float: ...
    def fail_first(self, error: Exception) -> None: ...

def pass_on(reply: Reply[Any], source: asyncio.Future[Any]) -> None: ...
def pass_on_in_order(writes: list[Write], finished: object = None) -> None: ...
