from typing import Final

from typing_extensions import disjoint_base

@disjoint_base
class Client:
    session: Final[int]
    requests: Final[int]
    replies: Final[int]
    peer: Final[tuple[str, int]]
    timeout: Final[int]
    paused: Final[bool]
    is_secure: Final[bool]
    uncounted: int
    def refresh_credentials(self) -> None: ...
    def drop(self) -> None: ...
    def sweep(self) -> None: ...
