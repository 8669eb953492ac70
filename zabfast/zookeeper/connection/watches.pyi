from typing import Final, final

from zabfast.zookeeper.connection.client import Client

@final
class Table:
    by_path: Final[dict[bytes, set[Client]]]
    by_client: Final[dict[Client, set[bytes]]]
    count: Final[int]

@final
class Watches:
    tables: Final[tuple[Table, ...]]
