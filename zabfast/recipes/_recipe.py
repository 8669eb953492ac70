"""Each recipe is written once, for asyncio. Given a blocking node or client, its calls block."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from zabfast import BlockingCaller, Caller

Async = Caller[Any]
Blocking = BlockingCaller[Any]
C = TypeVar("C", bound=Async | Blocking, covariant=True)
P = ParamSpec("P")
R = TypeVar("R")


class Recipe(Generic[C]):
    __slots__ = ("_owner",)

    _owner: C

    def _check_with(self, *, blocking: bool) -> None:
        if isinstance(self._owner, BlockingCaller) != blocking:
            what, owner = type(self).__name__, type(self._owner).__name__
            raise TypeError(f"a {what} on a {owner} needs `{'async with' if blocking else 'with'}`")


class either(Generic[P, R]):
    """Marks a coroutine method whose first argument is the asyncio caller on whose loop it runs."""

    def __init__(self, method: Callable[Concatenate[Any, Async, P], Coroutine[Any, Any, R]]):
        self._method = method
        self.__doc__, signature = method.__doc__, inspect.signature(method)
        itself, _, *others = signature.parameters.values()
        self.__signature__ = signature.replace(parameters=[itself, *others])

    def __call__(self, recipe: Recipe[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._bound_to(recipe)(*args, **kwargs)

    @overload
    def __get__(self, recipe: None, cls: type) -> Self: ...
    @overload
    def __get__(self, recipe: Recipe[Async], cls: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, recipe: Recipe[Blocking], cls: type) -> Callable[P, R]: ...
    def __get__(self, recipe: Recipe[Any] | None, cls: type) -> Any:
        return self if recipe is None else self._bound_to(recipe)

    def _bound_to(self, recipe: Recipe[Any]) -> Callable[..., Any]:
        owner, method = recipe._owner, self._method
        if isinstance(owner, BlockingCaller):
            return lambda *args, **kwargs: owner.run(lambda it: method(recipe, it, *args, **kwargs))
        return partial(method, recipe, owner)


class watching(Generic[R]):
    """A method that watches a query of the recipe's name."""

    def __init__(self, query: Callable[[Any, str], R]) -> None:
        self._query = query

    @overload
    def __get__(self, recipe: None, cls: type) -> Self: ...
    @overload
    def __get__(self, recipe: "Named[Async]", cls: type) -> Callable[[], AsyncIterator[R]]: ...
    @overload
    def __get__(self, recipe: "Named[Blocking]", cls: type) -> Callable[..., Iterator[R]]: ...
    def __get__(self, recipe: "Named[Any] | None", cls: type) -> Any:
        return self if recipe is None else partial(recipe._owner.watch, self._query, recipe._key)


class Named(Recipe[C]):
    """Each kind of recipe has names of its own."""

    _kind: str

    def __init__(self, caller: C, name: str, *, ttl: float = 10.0) -> None:
        if not isinstance(caller, BlockingCaller | Caller):
            raise TypeError(f"a {self._kind} needs a node or a client, not {caller!r}")
        if not isinstance(name, str):
            raise TypeError(f"a {self._kind}'s name must be text, not {name!r}")
        self._owner, self.name, self.ttl, self._key = caller, name, ttl, f"{self._kind}/{name}"

    def _timed_out(self, caller: Async, outcome: str) -> TimeoutError:
        """An outage must not pass for a lock that is held, or a queue that is empty."""
        status = caller.status()
        cause = "" if status.leader is not None else f"; {status.problem}"
        return TimeoutError(f"{self._kind} {self.name!r} {outcome}{cause}")


def check_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not seconds >= 0:
        raise ValueError(f"timeout must be a number of seconds, not {seconds}")
    return None if seconds == float("inf") else seconds
