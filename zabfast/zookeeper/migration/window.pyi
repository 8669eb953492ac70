from collections.abc import Iterable
from typing import Final, final

@final
class Window:
    name: Final[str]
    def __init__(self, name: str, chunks: Iterable[bytes]) -> None: ...
