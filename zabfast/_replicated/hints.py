"""Taking annotations apart."""

import collections.abc as abc
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from zabfast._replicated import converters
from zabfast._replicated.records import is_record, record_of

ATOMS = NoneType, bool, int, float, str, bytes
SEQUENCES = list, tuple, set, frozenset, deque
MAPPINGS = dict, OrderedDict, Counter, defaultdict
_CONCRETE: dict[object, type] = {
    **dict.fromkeys((abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    UnionType: Union,  # type: ignore[dict-item]
}


def split(hint: Any) -> tuple[Any, tuple[Any, ...], list[msgspec.Meta]]:
    """A class, `Any`, `Union` or `Literal`; its arguments; and msgspec's constraints on it."""
    constraints: list[msgspec.Meta] = []
    while True:
        origin, items = get_origin(hint) or hint, get_args(hint)
        if origin is Annotated:
            constraints += [each for each in items[1:] if isinstance(each, msgspec.Meta)]
        if origin in (Annotated, Final, Required, NotRequired):
            hint = items[0] if items else Any
        elif isinstance(origin, TypeVar):
            hint = origin.__bound__ or Any
        elif hasattr(origin, "__supertype__"):  # a NewType
            hint = origin.__supertype__
        elif hasattr(origin, "__value__"):  # a `type` statement
            hint = origin.__value__
        elif origin is None:
            hint = NoneType
        else:
            return Any if origin is object else _CONCRETE.get(origin, origin), items, constraints


def is_typed_dict(cls: object) -> bool:
    return hasattr(cls, "__required_keys__")


def is_named(cls: object) -> bool:
    """Whether it is a user's class, which is built only where an annotation names it."""
    if not isinstance(cls, type) or converters.for_class(cls):
        return False
    return is_record(cls) or issubclass(cls, Enum)


def is_converted(cls: object) -> bool:
    """Whether it, or a subclass such as `PosixPath` of `Path`, has a converter."""
    return isinstance(cls, type) and (
        converters.for_class(cls) is not None
        or (cls is not type and any(map(is_converted, type.__subclasses__(cls))))
    )


def fields_of(cls: Any) -> dict[str, Any]:
    if is_typed_dict(cls):
        return get_type_hints(cls, include_extras=True)
    return record_of(cls).hints if is_named(cls) and is_record(cls) else {}


def walk(place: str, hint: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each class that a value of `hint` can hold, where, and whether a model vouches for it."""
    opened: list[object] = []
    waiting = [(place, hint, False)]
    for place, hint, in_model in waiting:  # grows as it is read
        cls, items, _ = split(hint)
        if hasattr(get_origin(hint) or hint, "__value__"):  # an alias may contain itself
            if hint in opened:
                continue
            opened.append(hint)
        if cls is Literal:
            waiting += [(place, type(item), in_model) for item in items]
        elif cls is Union:
            waiting += [(place, item, in_model) for item in items]
        else:
            yield place, cls, in_model
            if not is_converted(cls) or cls in SEQUENCES + MAPPINGS:
                parts = [item for item in items if item is not Ellipsis]
                waiting += [(f"{place}.{at}", item, in_model) for at, item in enumerate(parts)]
            if cls not in opened:
                opened.append(cls)
                inside = in_model or hasattr(cls, "model_fields")
                waiting += [(f"{place}.{name}", it, inside) for name, it in fields_of(cls).items()]
