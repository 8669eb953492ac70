from collections.abc import Callable, Iterable
from typing import Any, TypeVar, final

from msgspec import Struct
from typing_extensions import disjoint_base

_R = TypeVar("_R")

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
        queries: dict[object, str],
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
def caller(machine: object, propose: Callable[[bytes], _R]) -> Callable[..., _R]: ...
def bind_query(
    machine: object, query: Callable[..., _R], args: tuple[object, ...], kwargs: dict[str, object]
) -> Callable[[], _R]: ...
