from typing import Final, final

from zabfast.zookeeper.connection.watches import Watches
from zabfast.zookeeper.sessions.state import Listener

@final
class Router(Listener):
    watches: Final[Watches]
    def forget(self, client: object, ticket: int) -> None: ...
