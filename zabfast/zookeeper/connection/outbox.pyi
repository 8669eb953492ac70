from collections.abc import Callable
from typing import Any, final

from zabfast import Node

@final
class Outbox:
    def __init__(self, node: Node[Any], on_loss: Callable[[], None]) -> None: ...
    def add(self, entry: bytes) -> None: ...
