"""Reads a `Replicated` class: its state, its commands, and the version that came before it."""

import inspect
from abc import ABC
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import InitVar
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Final, TypeVar, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from zabfast._replicated import hints, steady
from zabfast._replicated.calls import Command, Interface
from zabfast._replicated.classes import Classes
from zabfast._replicated.dispatch import Dispatcher
from zabfast._replicated.faults import Incompatible
from zabfast._replicated.indexes import Watched

T = TypeVar("T")

_LOCAL = object()
Local = Annotated[T, _LOCAL]
"""Marks an attribute that belongs to one replica, and is no part of the replicated state."""

KIND = "_zabfast_kind"  # the attribute that the decorators leave on a method
# The function inside each guard that @command made: apply has no need of the guard.
UNGUARDED: WeakKeyDictionary[object, Callable[..., Any]] = WeakKeyDictionary()

# `Replicated` has other members, but those give way to a user's own of the same name.
_RESERVED = {"time", "zxid", "fatal", "allow_sets", "apply", "apply_batch", "snapshot", "restore"}
_RESERVED |= {"machine_version", "activate_version", "state_digest"}
_BASE_MODULES = "zabfast.replicated", "zabfast.machine"


class Schema:
    """Raises TypeError for a class whose replicas could differ or lose data."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self._own = [each for each in cls.__mro__ if not _is_base(each)]
        self._members = {
            name: member.default if isinstance(member, Watched) else member
            for owner in reversed(self._own)
            for name, member in vars(owner).items()
        }
        self.fields: dict[str, Any] = {}  # name: annotation
        self.watched: dict[str, Any] = {}  # likewise, for `Local` containers of plain data
        self.defaults: dict[str, object] = {}
        self._unreplicated = {"time", "active_version", "__orig_class__"}  # the last, of generics
        self._read_annotations()
        self._read_members()
        self.rebuilders = list(self._marked("rebuild").values())
        self._read_version()
        self._read_interface()

    def serving(self, version: int) -> "Schema":
        """The class that runs the machine while `version` is in force."""
        name = self.cls.__name__
        if version > self.version:
            raise Incompatible(
                f"version {version} is in force, and {name} is version {self.version}: "
                "upgrade this replica"
            )
        if self.previous and version <= self.previous.version:
            return self.previous.serving(version)
        if version not in (0, self.version):
            raise Incompatible(
                f"version {version} is in force, and {name} has no @migration from it"
            )
        return self

    def _where(self, name: str) -> str:
        return f"{self.cls.__name__}.{name}"

    def _read_annotations(self) -> None:
        self._hints = get_type_hints(self.cls, include_extras=True)
        for name in (name for owner in self._own[::-1] for name in inspect.get_annotations(owner)):
            hint = self._hints[name]
            form = get_origin(hint) or hint
            if isinstance(hint, InitVar) or form is ClassVar:
                continue
            if name in _RESERVED:
                raise TypeError(f"{self._where(name)}: Replicated uses this name; choose another")
            if name in self._members and not inspect.isdatadescriptor(self._members[name]):
                self.defaults[name] = self._members[name]
            if _LOCAL in getattr(hint, "__metadata__", ()):
                self._unreplicated.add(name)
                self._watch(name, hint)
            elif form is Final and isinstance(self._members.get(name, []), Hashable):
                self._unreplicated.add(name)
            else:
                self.fields[name] = hint

    def _watch(self, name: str, hint: Any) -> None:
        if type(self.defaults.get(name)) in (*hints.SEQUENCES, *hints.MAPPINGS):
            with suppress(TypeError):  # it holds such things as sockets
                Classes({name: hint})
                self.watched[name] = hint
                setattr(self.cls, name, Watched(name, self.defaults[name]))

    def _read_members(self) -> None:
        for name, member in self._members.items():
            where = self._where(name)
            if hasattr(member, KIND) and name in _RESERVED:
                raise TypeError(f"{where}: Replicated uses this name; choose another")
            if name.startswith("__") or name in self._hints:
                continue
            if isinstance(member, property):
                self._unreplicated.add(name)  # its setter's own assignments are checked
            elif isinstance(member, cached_property):
                raise TypeError(f"{where}: each replica would cache a value from a different time")
            elif not isinstance(member, Hashable):
                raise TypeError(
                    f"{where} would be missing from snapshots: annotate it, with ClassVar[...] "
                    "if it is a constant"
                )

    def _read_version(self) -> None:
        self.version: int = getattr(self.cls, "machine_version", 0)
        self.previous: Schema | None = None
        self.migration: Callable[[Any, Any], None] | None = None
        for name, method in self._marked("migration").items():
            older = next(iter(get_type_hints(method).values()), None)
            if not (isinstance(older, type) and issubclass(older, Dispatcher)):
                raise TypeError(f"{self._where(name)}: annotate its parameter with the old class")
            if older is self.cls or schema_of(older).version >= self.version:
                raise TypeError(
                    f"{self.cls.__name__}.machine_version must be above {older.__name__}'s"
                )
            # A subclass inherits the migrations of earlier versions too.
            if not self.previous or schema_of(older).version > self.previous.version:
                self.previous, self.migration = schema_of(older), method

    def _marked(self, kind: str) -> dict[str, Any]:
        return {n: it for n, it in self._members.items() if getattr(it, KIND, None) == kind}

    def _methods(self, kind: str) -> dict[object, str]:
        """The name of each method of this kind. One that is overridden stands for its override.

        Of a method's several names, the oldest wins, so that the call runs under earlier versions
        too. Among equals it is the name in its `def`.
        """
        current = self._marked(kind)
        named = [(it, n) for owner in self._own for n, it in vars(owner).items() if n in current]
        named.sort(key=lambda pair: -self._age(pair[1]))
        return {it: name for it, name in reversed(named) if getattr(it, KIND, None) == kind}

    def _age(self, name: str) -> int:
        """How many earlier versions have a member of this name."""
        older = self.previous
        return 1 + older._age(name) if older and name in older._members else 0

    def _read_interface(self) -> None:
        since = self.previous.version + 1 if self.previous else 0
        roots = dict(self.fields)
        commands = {}
        for name, method in self._marked("command").items():
            function = UNGUARDED.get(method, method)
            annotations = self._parameters(name, function)
            roots |= {f"{name}({key})": hint for key, hint in annotations.items()}
            commands[name] = function, annotations
        try:
            self.classes = Classes(roots, self._also_named())
        except TypeError as error:
            raise TypeError(self._where(str(error))) from None
        kinds = self.classes.kinds & ~(steady.SETS if getattr(self.cls, "allow_sets", 0) else 0)
        steady.prepare(kinds)
        by_name = {name: Command(name, *it, since, self.version) for name, it in commands.items()}
        self.by_method: dict[object, Command] = self.previous.by_method if self.previous else {}
        self.by_method = self.by_method | {
            method: by_name[name] for method, name in self._methods("command").items()
        }
        self.queries: dict[object, str] = self.previous.queries if self.previous else {}
        self.queries = self.queries | self._methods("query")
        self.interface = Interface(
            self.cls.__name__,
            self.classes,
            kinds,
            by_name,
            self.by_method,
            self.queries,
            self.fields,
            self._unreplicated,
        )

    def _also_named(self) -> dict[str, Any]:
        """The annotations of results and of indexes, which need not be storable."""
        named = dict(self.watched)
        for name, method in (self._marked("command") | self._marked("query")).items():
            with suppress(NameError):  # a query's annotations may be for type checkers alone
                named |= {f"{name}({n})": it for n, it in get_type_hints(method).items()}
        return named

    def _parameters(self, name: str, function: Callable[..., Any]) -> dict[str, Any]:
        annotations = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        for parameter in parameters:
            where = f"{self._where(name)}({parameter.name})"
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{where}: a command takes named arguments; pass a list or a dict")
            if parameter.name not in annotations:
                raise TypeError(f"{where} needs an annotation, which is how it is checked")
        return {parameter.name: annotations[parameter.name] for parameter in parameters}


def _is_base(cls: type) -> bool:
    return cls in (object, ABC, Dispatcher) or cls.__module__ in _BASE_MODULES


schema_of: Callable[[type], Schema] = cache(Schema)
