from collections.abc import Iterable
from typing import Self, final

from zabfast._native.wire.frame import Frame

@final
class Draft:
    def extend(self, entries: Iterable[bytes]) -> Self: ...
    def seal(self, kind: int, origin: int, session: int, sequence: int) -> Frame: ...
