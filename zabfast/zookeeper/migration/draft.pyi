from typing import Final, final

from zabfast.zookeeper.sessions.state import State

@final
class Draft:
    state: Final[State]
    zxid: int
    horizon: Final[int]
    transactions: Final[int]
    epoch_ends: Final[dict[int, int]]
    digest: Final[tuple[int, str, int] | None]
    def end_orphans(self) -> int: ...
    def finish(self, zxid: int) -> None: ...
