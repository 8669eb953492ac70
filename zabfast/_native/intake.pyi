import asyncio
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from zabfast._native.calls import Calls
from zabfast._native.draft import Draft

@disjoint_base
class Intake:
    held: int
    limit: int
    crowd: int
    flush_due: bool
    def __init__(self, loop: asyncio.AbstractEventLoop, limit: int, timeout: float) -> None: ...
    @property
    def draft(self) -> Draft: ...
    @property
    def calls(self) -> Calls: ...
    def propose(
        self, data: bytes | bytearray | memoryview, timeout: float | None = None
    ) -> asyncio.Future[Any]: ...
    def propose_many(
        self,
        entries: Iterable[bytes | bytearray | memoryview] | NDArray[Any],
        timeout: float | None = None,
    ) -> asyncio.Future[range]: ...
    def take(self) -> tuple[Draft, Calls, int]: ...
    def seal(self) -> None: ...
    def flush(self) -> None: ...
    def refusal(self) -> Exception: ...
