from typing import final

@final
class Identity:
    def __init__(self, host: str, super_digest: bytes, may_use_ttl: bool) -> None: ...
    @property
    def host(self) -> str: ...

@final
class Acl:
    def __init__(self, wire: bytes) -> None: ...
