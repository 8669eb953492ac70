from typing import final

from zabfast.zookeeper._client import Client

@final
class Table:
    @property
    def by_path(self) -> dict[bytes, set[Client]]: ...
    @property
    def by_client(self) -> dict[Client, set[bytes]]: ...
    @property
    def count(self) -> int: ...

@final
class Watches:
    @property
    def tables(self) -> tuple[Table, ...]: ...
