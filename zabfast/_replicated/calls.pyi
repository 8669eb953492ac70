from collections.abc import Callable, Iterable
from typing import Any, final

from msgspec import Struct
from typing_extensions import disjoint_base

@final
class Command:
    def __init__(
        self,
        function: Callable[..., Any],
        record: type[Struct],
        defaults: tuple[object, ...],
        plain: tuple[type, ...] | None,
        positional: int,
    ) -> None: ...

@final
class Interface:
    def __init__(
        self,
        by_method: dict[object, Command],
        by_record: dict[type[Struct], Command],
        decode: Callable[[bytes], object],
        fields: Iterable[str],
        unreplicated: Iterable[str],
    ) -> None: ...

@disjoint_base
class Dispatcher:
    @property
    def zxid(self) -> int: ...
    @property
    def _sealed(self) -> bool: ...
    def _declare(self, interface: Interface) -> None: ...
    def _seal(self) -> None: ...
    def _set(self, name: str, value: object) -> None: ...
    def apply(self, zxid: int, data: bytes) -> Any: ...

def encode_call(
    machine: object, command: object, args: tuple[object, ...], kwargs: dict[str, object]
) -> bytes: ...
def wrong_method(machine: object, method: object, kind: str) -> TypeError: ...
