"""Sets and defaultdicts that behave alike on every replica.

An ordinary set's order depends on the process and on the set's history. These iterate in sorted
order, which depends only on what they hold. An ordinary defaultdict changes when it is read.
"""

import weakref
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any

from zabfast._native.cpython_internals import scope
from zabfast._replicated import converters
from zabfast._replicated.records import is_record, record_of

SETS, DEFAULTDICTS = 1, 2  # the kinds of a scope
# By the id of a set, which has no room for an attribute. The reference drops it with the set.
_orders: dict[int, tuple[list[Any], weakref.ref[Any] | None]] = {}
_NO_ORDER: tuple[list[Any], None] = [], None
_COMPARABLE = {str}, {int}, {bytes}


def prepare(kinds: int) -> None:
    for steady, kind in (SortedSet, SETS), (SortedFrozenSet, SETS), (QuietDict, DEFAULTDICTS):
        if kind & kinds:
            scope.install(steady, kind)
    if kinds & SETS and not _sorts_sets():
        raise TypeError(
            "this Python cannot keep a set in one order on every replica. Use dict[T, None], or put"
            " `allow_sets = True` in the class if no command depends on a set's order"
        )


def _sorts_sets() -> bool:
    """A Python newer than this code may make its sets in some other way."""

    def made() -> list[set[int]]:
        return [{item + 1 for item in range(1)}, set()]

    with scope.Scope(SETS), suppress(TypeError):
        return all(type(each) is SortedSet for each in made())
    return False


def in_order(members: AbstractSet[Any]) -> list[Any]:
    items = list(_unordered(members))
    items.sort(key=None if _comparable(items) else _rank)
    return items


def _unordered(members: Any) -> Iterator[Any]:
    return set.__iter__(members) if isinstance(members, set) else frozenset.__iter__(members)


def _comparable(items: list[Any]) -> bool:
    with scope.Scope(0):
        return set(map(type, items)) in _COMPARABLE


def _rank(value: Any, depth: int = 16) -> tuple[Any, ...]:
    """A key that orders values of any types, and depends on neither hashes nor addresses."""
    cls = type(value)
    if isinstance(value, int | float):
        return (0, value) if value == value else (1,)
    if isinstance(value, str | bytes):
        return 2 + isinstance(value, bytes), value
    if not depth or cls.__hash__ is None:
        return (4,)
    if isinstance(value, tuple):
        return 5, [_rank(item, depth - 1) for item in value]
    if isinstance(value, frozenset):
        return 6, sorted(_rank(item, depth - 1) for item in _unordered(value))
    parts: object = ()
    if isinstance(value, Enum):
        parts = value.name
    elif converter := converters.for_class(cls):
        parts = converter.split(value) if not converter.trusted else (str(value),)
    elif is_record(cls):
        parts = tuple(getattr(value, name, None) for name in record_of(cls).fields)
        depth //= 2  # records may refer to each other in circles
    return 7, _rank(parts, max(depth - 1, 0)) if value is not None else (), cls.__name__


def _forgetting_order(method: Callable[..., Any]) -> Callable[..., Any]:
    def change(self: "SortedSet", *others: object) -> Any:
        try:
            return method(self, *others)
        finally:
            _orders.pop(id(self), None)

    return change


class SortedSet(set[Any]):
    """A set of text or integers remembers its order, so that `pop` need not sort it again."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order().copy())

    def __repr__(self) -> str:
        return f"{{{repr(self._order())[1:-1]}}}" if self else "set()"

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        last = self._order().pop()
        set.remove(self, last)
        return last

    def add(self, item: Any, /) -> None:
        if item not in self and (order := self._order_for(item)):
            insort(order, item)
        set.add(self, item)

    def discard(self, item: Any, /) -> None:
        if item in self and (order := self._order_for(item)):
            del order[bisect_left(order, item)]
        set.discard(self, item)

    def remove(self, item: Any, /) -> None:
        if item not in self:
            raise KeyError(item)
        self.discard(item)

    def _order(self) -> list[Any]:
        if not (order := _orders.get(id(self), _NO_ORDER)[0]):
            order = in_order(self)
            if _comparable(order):
                # The callback runs no Python, so no signal handler can cut it short.
                _orders[id(self)] = order, weakref.ref(self, partial(_orders.pop, id(self)))
        return order

    def _order_for(self, item: object) -> list[Any] | None:
        order = _orders.get(id(self), _NO_ORDER)[0]
        if order and type(order[0]) is not type(item):
            del _orders[id(self)]
            return None
        return order


for _name in (
    *("clear", "update", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("__ior__", "__iand__", "__isub__", "__ixor__"),
):
    setattr(SortedSet, _name, _forgetting_order(getattr(set, _name)))


class SortedFrozenSet(frozenset[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(self))

    def __repr__(self) -> str:
        return f"frozenset({{{repr(in_order(self))[1:-1]}}})" if self else "frozenset()"

    def __reduce__(self) -> tuple[Any, ...]:
        return frozenset, (list(self),)


class QuietDict(defaultdict[Any, Any]):
    """Outside a command, a missing key gives the default and is not added."""

    __slots__ = ()

    def __new__(cls, *args: Any) -> Any:
        # Reached from `copy` and `|`. A query's own copy must be an ordinary defaultdict.
        return defaultdict(*args)

    def __missing__(self, key: object) -> Any:
        if scope.in_scope() or self.default_factory is None:
            return super().__missing__(key)
        return self.default_factory()

    def __reduce__(self) -> tuple[Any, ...]:
        return defaultdict, *super().__reduce__()[1:]


QuietDict.__name__ = "defaultdict"  # for its repr
ORDINARY: dict[type, type] = {SortedSet: set, SortedFrozenSet: frozenset, QuietDict: defaultdict}
