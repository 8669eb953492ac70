from collections.abc import Callable
from typing import Self, final

from OpenSSL import SSL

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import Inbox

@final
class Records:
    failure: Exception | None
    def __new__(
        cls,
        connection: SSL.Connection,
        inbox: Inbox,
        send: Callable[[bytearray | memoryview], object],
        explain: Callable[[int], Exception],
    ) -> Self: ...
    def write(self, packet: bytes | bytearray) -> None: ...
    def flush(self) -> None: ...
    def space(self) -> memoryview: ...
    def filled(self, count: int) -> None: ...
    def take(self) -> Frame | bytes | None: ...
