"""The users' classes that some annotations name. No other is ever built from stored data."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from enum import Enum
from typing import Any

from zabfast._replicated import hints
from zabfast._replicated.records import record_of
from zabfast._replicated.steady import DEFAULTDICTS, SETS

_KINDS: dict[object, int] = {set: SETS, frozenset: SETS, defaultdict: DEFAULTDICTS}
_BUILT_IN = Any, *hints.ATOMS, *hints.SEQUENCES, *hints.MAPPINGS


class Classes:
    """Stored data gives a class's name and its place in the annotations.

    The name is tried first. The place finds a class that has since been renamed.
    """

    def __init__(self, roots: Mapping[str, Any], optional: Mapping[str, Any] | None = None) -> None:
        """Raises TypeError if one of `roots` has a class that cannot be replicated."""
        self.kinds = 0  # of steady containers
        self._places: dict[str, list[type]] = {}
        self._first_place: dict[type, str] = {}
        for name, hint in {**roots, **(optional or {}), **roots}.items():
            for place, cls, in_model in hints.walk(name, hint):
                self._meet(place, cls, in_model or name not in roots)
                self.kinds |= _KINDS.get(cls, 0) if name in roots else 0
        uses = Counter(cls.__name__ for cls in self._first_place)
        names = {
            cls: cls.__name__ if uses[cls.__name__] == 1 else f"{cls.__module__}.{cls.__qualname__}"
            for cls in self._first_place
        }
        self._by_name = {name: cls for cls, name in names.items()}
        if twins := [name for cls, name in names.items() if self._by_name[name] is not cls]:
            raise TypeError(f"{twins[0]}: two different classes have this name")
        self.labels = {cls: (name, self._first_place[cls]) for cls, name in names.items()}
        self.rivals = {cls for found in self._places.values() if len(found) > 1 for cls in found}
        """The classes that share a union with another, so that their names matter."""
        self.plans: dict[object, Any] = {}  # the encoder's cache

    def find(self, name: str, place: str) -> type | None:
        there = self._places.get(place, [])
        return self._by_name.get(name) or (there[0] if len(there) == 1 else None)

    def _meet(self, place: str, cls: Any, lenient: bool) -> None:
        if hints.is_named(cls) and _can_rebuild(cls):
            self._first_place.setdefault(cls, place)
            if cls not in self._places.setdefault(place, []):
                self._places[place].append(cls)
        elif not (
            lenient or cls in _BUILT_IN or hints.is_typed_dict(cls) or hints.is_converted(cls)
        ):
            raise TypeError(
                f"{place.partition('.')[0]}: {cls!r} cannot be stored. Use plain data or a "
                "dataclass, zabfast.register_type, or Local[...] if it is not to be replicated"
            )


def _can_rebuild(cls: type) -> bool:
    """Not if it inherits from a built-in such as dict, whose contents are not attributes."""
    if issubclass(cls, Enum) or record_of(cls).is_tuple or record_of(cls).is_struct:
        return True
    return all(base is object or base.__module__ != "builtins" for base in cls.__mro__)
