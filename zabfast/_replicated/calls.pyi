from collections.abc import Callable, Iterable, Iterator
from typing import Any, final

from zabfast._replicated.classes import Classes

@final
class Parameter:
    def __init__(self, name: str, annotation: object, default: object) -> None: ...

@final
class Command:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        annotations: dict[str, Any],
        since: int,
        version: int,
    ) -> None: ...
    @property
    def name(self) -> str: ...
    def check(self, data: bytes) -> None: ...

@final
class Interface:
    def __init__(
        self,
        name: str,
        classes: Classes,
        kinds: int,
        by_name: dict[str, Command],
        by_method: dict[object, Command],
        queries: dict[object, str],
        fields: Iterable[str],
        unreplicated: Iterable[str],
    ) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def classes(self) -> Classes: ...
    @property
    def kinds(self) -> int: ...
    def encode(
        self,
        command: object,
        args: tuple[object, ...],
        kwargs: dict[str, Any],
        format_1: bool = False,
    ) -> bytes: ...
    def encode_deferred(
        self, command: object, args: tuple[object, ...], kwargs: dict[str, Any], version: int
    ) -> bytes: ...
    def decode(self, data: bytes) -> tuple[str, dict[str, Any]]: ...
    def faults(
        self, entries: Iterable[bytes], pulse: Callable[[], None]
    ) -> Iterator[tuple[int, Exception]]: ...
    def query_name(self, query: object) -> str: ...

def under_session(session: int, call: bytes) -> bytes: ...
def describe(entry: bytes) -> tuple[str, dict[str, Any]]: ...
