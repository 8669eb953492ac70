"""A state machine made from an ordinary annotated class."""

import inspect
from collections.abc import Callable, Hashable
from functools import partial, wraps
from operator import attrgetter
from random import Random
from typing import (
    TYPE_CHECKING,
    Any,
    BinaryIO,
    ClassVar,
    Concatenate,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    cast,
)
from uuid import UUID

from zabfast._replicated.dispatch import Activity, Dispatcher
from zabfast._replicated.faults import Incompatible
from zabfast._replicated.keeper import Keeper
from zabfast._replicated.schema import KIND, UNGUARDED, schema_of
from zabfast.machine import StateMachine

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")


class _Yielding:
    """An attribute that gives way to a user's field of the same name, and is not its default."""

    def __init__(self, get: Callable[[Keeper], object]) -> None:
        self._get = get

    def __get__(self, machine: "Replicated | None", owner: type) -> object:
        if machine is None:
            raise AttributeError("only an instance has this attribute")
        return self._get(machine._zabfast)


def _newer(name: str) -> _Yielding:
    """A member of format 1 lacks this attribute, so until the last is gone every replica does."""

    def get(keeper: Keeper) -> object:
        if keeper.format_1:
            raise AttributeError(f"self.{name} needs every member to be upgraded from format 1")
        return getattr(keeper, name)

    return _Yielding(get)


def _uuid(keeper: Keeper) -> UUID:
    return UUID(int=keeper.random().getrandbits(128), version=4)


class Replicated(Dispatcher, StateMachine):
    """Annotated attributes are the state, `@command` methods change it, `@query` methods read it.

    Inside a command, `self.zxid`, `self.time`, `self.random` and `self.uuid()` are the same on
    every replica.
    """

    fatal: tuple[type[BaseException], ...] = (Incompatible,)

    allow_sets: ClassVar[bool] = False
    """A promise that no command depends on a set's order, so that sets need not be sorted."""

    if TYPE_CHECKING:
        random: Random

        def uuid(self) -> UUID: ...

        @property
        def session(self) -> int | None:
            """The id of the `Session` that called this command, or whose end it runs at."""

        def after(
            self,
            seconds: float,
            command: Callable[Concatenate[Any, P], object],
            /,
            *args: P.args,
            **kwargs: P.kwargs,
        ) -> int:
            """Run a command once, when `self.time` has gone on that far. Gives a handle."""

        def on_session_end(
            self,
            command: Callable[Concatenate[Any, P], object],
            /,
            *args: P.args,
            **kwargs: P.kwargs,
        ) -> int:
            """Run a command once, in the entry that ends `self.session`. Gives a handle."""

        def cancel(self, handle: int) -> bool:
            """Whether that call had yet to run. It now never will."""

        def depends_on(self, topic: Hashable) -> None:
            """In a query: a promise that its result changes only with a `notify` of its topics."""

        def notify(self, topic: Hashable) -> None:
            """In a command: have the waiting queries that depend on `topic` run again."""

    else:
        random = _Yielding(Keeper.random)
        uuid = _Yielding(lambda keeper: partial(_uuid, keeper))
        active_version = _Yielding(lambda keeper: keeper.version)
        session, after, cancel = _newer("session"), _newer("after"), _newer("cancel")
        on_session_end, notify = _newer("on_session_end"), _newer("notify")
        depends_on = _Yielding(attrgetter("depends_on"))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if Incompatible not in cls.fatal:
            cls.fatal = (*cls.fatal, Incompatible)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if (args or kwargs) and cls.__init__ is Replicated.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        self = super().__new__(cls)
        # The class is read only now: @dataclass has run, and forward references exist.
        Keeper(self, args, kwargs)
        return self

    def activate_version(self, version: int) -> None:
        keeper_of(self).activate(version)

    def state_digest(self) -> dict[str, bytes]:
        return keeper_of(self).digest()

    def snapshot(self) -> bytes:
        """Raises TypeError, naming the value, if the state holds what cannot be replicated."""
        return keeper_of(self).snapshot()

    def restore(self, source: BinaryIO) -> None:
        keeper_of(self).restore(source.read())


def keeper_of(machine: Replicated) -> Keeper:
    return cast(Keeper, machine._zabfast)


def command(method: F) -> F:
    """Marks a method that changes the state. It must be deterministic. Run it with `node.call`."""
    _mark(method, None)

    @wraps(method)
    def guard(self: Replicated, /, *args: Any, **kwargs: Any) -> Any:
        keeper = keeper_of(self)
        if keeper.adopted and keeper.activity != Activity.COMMAND:
            raise RuntimeError(
                f"calling {method.__name__}() directly would change one replica only: "
                f"use node.call({method.__qualname__}, ...)"
            )
        return keeper.run(method, self, *args, **kwargs)

    setattr(guard, KIND, "command")
    UNGUARDED[guard] = method
    return cast(F, guard)


def query(method: F) -> F:
    """Marks a method that only reads the state. Run it with `node.read`."""
    _mark(method, "query")
    if "stale" in inspect.signature(method).parameters:
        raise TypeError(f"{method.__qualname__}: node.read uses the name `stale`; choose another")
    return method


def rebuild(method: F) -> F:
    """Marks a method that derives `Local` data. It runs whenever the whole state is replaced."""
    return _mark(method, "rebuild")


def migration(method: F) -> F:
    """Marks a method that takes over from the previous version, as in `(self, old: JobsV1)`.

    The class in its annotation runs the machine until every member has this one.
    """
    return _mark(method, "migration")


def _mark(method: F, kind: str | None) -> F:
    tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not inspect.isfunction(method) or any(test(method) for test in tests):
        raise TypeError(f"{method!r} must be a plain method, which runs to its end between entries")
    if kind:
        setattr(method, KIND, kind)
    return method


class Call(NamedTuple):
    """A command's name, and a value for each of its parameters."""

    name: str
    arguments: dict[str, Any]


def decode_call(machine_class: type[Replicated], entry: bytes) -> Call:
    """The call in an entry that `subscribe` gave. Raises ValueError if the class has no such call.

    A call that only an earlier version has is decoded by that version's class.
    """
    schema = schema_of(machine_class)
    while True:
        try:
            return Call(*schema.interface.decode(entry))
        except Incompatible as error:
            if not schema.previous:
                raise ValueError(f"not a call of {machine_class.__name__}: {error}") from None
            schema = schema.previous
