from collections.abc import Callable, Container
from enum import IntEnum
from random import Random
from typing import Any, TypeVar

from typing_extensions import disjoint_base

from zabfast._replicated.calls import Interface

_R = TypeVar("_R")

class Activity(IntEnum):
    IDLE = 0
    COMMAND = 1
    QUERY = 2

@disjoint_base
class Runner:
    newest: Interface
    serving: Interface
    version: int
    zxid: int
    adopted: bool
    settled: bool
    format_1: bool
    generator: Random | None
    session: int | None
    open_sessions: Container[int]
    @property
    def activity(self) -> Activity: ...
    def run(self, function: Callable[..., _R], /, *args: Any, **kwargs: Any) -> _R: ...
    def run_deferred(self, machine: object, call: bytes) -> None: ...
    def ask(
        self,
        machine: object,
        name: str,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        now: float,
    ) -> Any: ...

@disjoint_base
class Dispatcher:
    @property
    def _zabfast(self) -> Any: ...
    @property
    def zxid(self) -> int: ...
    def apply(self, zxid: int, data: bytes) -> Any: ...

def attach(machine: Dispatcher, runner: Runner) -> None: ...
def assign(machine: object, name: str, value: object) -> None: ...
def encode_call(
    machine: object, command: object, args: tuple[object, ...], kwargs: dict[str, Any]
) -> tuple[bytes, float | None]: ...
def caller(machine: object, propose: Callable[[bytes, float | None], _R]) -> Callable[..., _R]: ...
def bind_query(
    machine: object, query: Callable[..., _R], args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[Callable[[float], _R], float | None]: ...
