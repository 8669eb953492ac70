from typing import Final, Self, final

from zabfast import Batch
from zabfast.zookeeper.tree.store import Tree

class Listener: ...

@final
class Session:
    id: Final[int]
    touched: Final[int]
    timeout: Final[int]

@final
class State:
    zxid: Final[int]
    tree: Final[Tree]
    sessions: Final[dict[int, Session]]
    servers: Final[bytes]
    servers_zxid: Final[int]
    def __new__(cls, listener: Listener | None = None) -> Self: ...
    def apply_batch(self, batch: Batch) -> None: ...
    def resumable(self, id: int, password_hash: bytes) -> Session | None: ...
    def may_reconfigure(self, credentials: bytes) -> bool: ...
    def reapable(self, now: float) -> list[bytes]: ...
    def owners(self) -> list[int]: ...
    def ephemerals_of(self, session: int) -> list[bytes]: ...
