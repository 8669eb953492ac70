import asyncio
from collections.abc import Callable, Iterable
from typing import Any, final

from numpy.typing import NDArray

from zabfast._native.callers.calls import Calls
from zabfast._native.wire.draft import Draft
from zabfast.errors import Stopped

@final
class Gate:
    calls: Calls
    held: int
    limit: int
    flush_due: bool
    def __new__(
        cls,
        scheduler: object,
        limit: int,
        timeout: float,
        flush: Callable[[], None],
        overflow: Callable[[], Exception],
    ) -> Gate: ...
    def has_room(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> asyncio.Future[Any]: ...
    def shut(self, error: Stopped) -> None: ...
    def take_calls(self) -> Calls: ...

@final
class Intake:
    calls_per_frame: int
    def __new__(cls, gate: Gate, end_draft: Callable[[], None]) -> Intake: ...
    def propose(
        self, data: bytes | bytearray | memoryview, timeout: float | None = None
    ) -> asyncio.Future[Any]: ...
    def propose_many(
        self,
        entries: Iterable[bytes | bytearray | memoryview] | NDArray[Any],
        timeout: float | None = None,
    ) -> asyncio.Future[range]: ...
    def propose_apart(
        self, entries: Iterable[Any], timeout: float | None, single: bool
    ) -> tuple[asyncio.Future[Any], tuple[Draft, Calls, int]]: ...
    def take(self) -> tuple[Draft, Calls, int]: ...
