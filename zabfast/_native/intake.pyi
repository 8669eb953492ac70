import asyncio
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from zabfast._native.calls import Calls
from zabfast._native.draft import Draft
from zabfast._native.gate import Gate

@disjoint_base
class Intake(Gate):
    crowd: int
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
