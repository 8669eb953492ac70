from typing import Final, Self, final

from zabfast.zookeeper.connection.refusals import Refusals
from zabfast.zookeeper.connection.watches import Watches
from zabfast.zookeeper.sessions.state import Listener

@final
class Router(Listener):
    watches: Final[Watches]
    def __new__(cls, refusals: Refusals) -> Self: ...
    def forget(self, client: object, ticket: int) -> None: ...
