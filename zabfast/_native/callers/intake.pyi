import asyncio
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from zabfast._native.callers.calls import Calls
from zabfast._native.callers.gate import Gate
from zabfast._native.wire.draft import Draft

@disjoint_base
class Intake(Gate):
    calls_per_frame: int
    @property
    def draft(self) -> Draft: ...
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
