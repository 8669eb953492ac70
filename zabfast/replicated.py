"""A state machine made from an ordinary annotated class."""

import inspect
import logging
from collections.abc import Callable
from copy import deepcopy
from functools import cache, wraps
from typing import Any, BinaryIO, ClassVar, Self, TypeVar, cast

import msgspec

from zabfast._replicated import codec
from zabfast._replicated.calls import Dispatcher
from zabfast._replicated.schema import KIND, UNGUARDED, Schema
from zabfast._replicated.values import Comparison
from zabfast.machine import StateMachine

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)


class Replicated(Dispatcher, StateMachine):
    """Annotated attributes are the state, `@command` methods change it, `@query` methods read it.

    Inside a command, `self.zxid` is the entry's zxid and `self.time` is the replicated time.
    """

    fatal: tuple[type[BaseException], ...] = (codec.Incompatible,)

    allow_sets: ClassVar[bool] = False
    """A promise that no command depends on a set's order, which differs between replicas."""

    _initial: dict[str, object] | None = None  # the state before any entry, once a node runs it
    _rehearsing = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if codec.Incompatible not in cls.fatal:
            cls.fatal = (*cls.fatal, codec.Incompatible)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Not read when the class is made: by now @dataclass has run and forward references exist.
        schema = _schema(cls)
        if (args or kwargs) and cls.__init__ is Replicated.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        self = super().__new__(cls)
        self._declare(schema.interface)
        self._assign(deepcopy(schema.defaults))  # or all instances would share `jobs: list = []`
        return self

    def snapshot(self) -> bytes:
        """Raises TypeError rather than let the log give way to a snapshot that restores wrongly."""
        comparison = Comparison()
        stored = {}
        for name, annotation in _schema(type(self)).fields.items():
            try:
                value = getattr(self, name)
                stored[name] = data = msgspec.Raw(codec.encode(value))
                if comparison.plainly_fits(value, annotation):
                    continue
                problem = comparison.difference(value, codec.decoder(annotation).decode(data))
            except MemoryError:
                raise
            except Exception as error:  # decoding runs users' __post_init__ methods
                problem = f" does not fit its annotation ({error})"
            if problem:
                raise TypeError(f"cannot snapshot: {type(self).__name__}.{name}{problem}")
        return codec.encode(stored)

    def restore(self, source: BinaryIO) -> None:
        stored = codec.decoder(dict[str, msgspec.Raw]).decode(source.read())
        state = deepcopy(self._initial or {})  # for fields that are newer than the snapshot
        for name, data in stored.items():
            state[name] = self._decode_field(name, data)
        self._assign({**state, "_rehearsing": False})

    def _decode_field(self, name: str, data: msgspec.Raw) -> object:
        fields = _schema(type(self)).fields
        try:
            if name not in fields:
                raise msgspec.ValidationError("No such field")
            value = codec.decoder(fields[name]).decode(data)
            if codec.has_records(fields[name]) and (field := codec.dropped_field(data, value)):
                raise msgspec.ValidationError(f"Object contains unknown field {field}")
        except msgspec.ValidationError as error:
            raise codec.Incompatible(
                f"the snapshot has a field {name!r:.80} that this version of "
                f"{type(self).__name__} cannot read ({error}): upgrade this replica"
            ) from None
        return value

    def _assign(self, attributes: dict[str, object]) -> None:
        for name, value in attributes.items():
            self._set(name, value)

    def _rehearse_snapshot(self) -> None:
        """Run after a few of the first entries, so that a mistake shows in development."""
        if not self._rehearsing:
            return
        try:
            self.snapshot()
        except TypeError as error:
            self._set("_rehearsing", False)
            log.error("%s. A node halts if its state is like this when a snapshot is due", error)


@cache
def _schema(cls: type) -> Schema:
    return Schema(cls, Replicated)


def command(method: F) -> F:
    """Marks a method that changes the state. It must be deterministic. Run it with `node.call`."""
    _refuse_suspension(method)

    @wraps(method)
    def guard(self: Replicated, /, *args: Any, **kwargs: Any) -> Any:
        if self._sealed:
            raise RuntimeError(
                f"calling {method.__name__}() directly would change one replica only: "
                f"use node.call({method.__qualname__}, ...)"
            )
        return method(self, *args, **kwargs)

    setattr(guard, KIND, "command")
    UNGUARDED[guard] = method
    return cast(F, guard)


def query(method: F) -> F:
    """Marks a method that only reads the state. Run it with `node.read`."""
    _refuse_suspension(method)
    if "stale" in inspect.signature(method).parameters:
        raise TypeError(f"{method.__qualname__}: node.read uses the name `stale`; choose another")
    setattr(method, KIND, "query")
    return method


def _refuse_suspension(method: Callable[..., Any]) -> None:
    tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not inspect.isfunction(method) or any(test(method) for test in tests):
        raise TypeError(f"{method!r} must be a plain method, which runs to its end between entries")


def adopt(machine: Replicated) -> None:
    """Hands a machine to the one node that will run it. From now on only entries change it."""
    if machine._initial is not None:
        raise ValueError(f"this {type(machine).__name__} belongs to another node: make a new one")
    machine.snapshot()  # fails now if a field has no value or a wrong one
    machine._set("_initial", deepcopy(state_of(machine)))
    machine._seal()


def state_of(machine: Replicated) -> dict[str, object]:
    return {name: getattr(machine, name) for name in _schema(type(machine)).fields}
