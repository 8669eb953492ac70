from typing import final

ACK: int
COMMIT: int
DURABLE: int

@final
class Mark:
    def __init__(self, kind: int, zxid: int) -> None: ...
    @property
    def kind(self) -> int: ...
    @property
    def zxid(self) -> int: ...

def pack_mark(kind: int, zxid: int) -> bytes: ...
