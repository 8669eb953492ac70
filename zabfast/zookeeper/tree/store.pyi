from typing import Final, final

@final
class Tree:
    count: Final[int]
    ephemerals: Final[int]
    data_bytes: Final[int]
