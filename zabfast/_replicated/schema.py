"""Reads a `Replicated` class: which attributes are state, and which methods are commands."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import InitVar
from functools import cached_property
from typing import Annotated, Any, ClassVar, Final, TypeVar, Union, get_origin, get_type_hints
from weakref import WeakKeyDictionary

import msgspec

from zabfast._replicated import codec
from zabfast._replicated.calls import Command, Interface

T = TypeVar("T")

_LOCAL = object()
Local = Annotated[T, _LOCAL]
"""Marks an attribute that belongs to one replica: snapshots leave it out."""

KIND = "_zabfast_kind"  # the attribute that the decorators leave on a method
# The function inside each guard that @command made: apply has no need of the guard.
UNGUARDED: WeakKeyDictionary[object, Callable[..., Any]] = WeakKeyDictionary()

_PLAIN = (str, bytes, int, float, bool)
_TAGGING: dict[str, Any] = {"tag_field": "@", "forbid_unknown_fields": True, "gc": False}

# msgspec insists on the tag only when it has a choice, so every union has this member too.
_NO_COMMAND = msgspec.defstruct("NoCommand", [], tag="", **_TAGGING)


class Schema:
    """Raises TypeError for a class whose replicas could differ or lose data."""

    def __init__(self, cls: type, base: type) -> None:
        self._cls = cls
        self._allow_sets: bool = getattr(cls, "allow_sets", False)
        self._own = [ancestor for ancestor in cls.__mro__ if ancestor not in base.__mro__]
        self._reserved = {"time", *dir(base)}
        self._members = {
            name: member for owner in reversed(self._own) for name, member in vars(owner).items()
        }
        self.fields: dict[str, Any] = {}  # name: annotation
        self.defaults: dict[str, object] = {}
        self._unreplicated = {"time", "__orig_class__"}  # the second is set by generic classes
        self._read_annotations()
        self._read_members()
        self.interface = self._interface()

    def _where(self, name: str) -> str:
        return f"{self._cls.__name__}.{name}"

    def _read_annotations(self) -> None:
        self._hints = get_type_hints(self._cls, include_extras=True)
        for name in (name for owner in self._own[::-1] for name in inspect.get_annotations(owner)):
            hint = self._hints[name]
            form = get_origin(hint) or hint
            if isinstance(hint, InitVar) or form is ClassVar:
                continue
            if name in self._reserved:
                raise TypeError(f"{self._where(name)}: Replicated uses this name; choose another")
            constant = form is Final and isinstance(self._members.get(name, []), Hashable)
            if constant or _LOCAL in getattr(hint, "__metadata__", ()):
                self._unreplicated.add(name)
            else:
                codec.vet(self._where(name), hint, self._allow_sets)
                self.fields[name] = hint
            if name in self._members and not inspect.isdatadescriptor(self._members[name]):
                self.defaults[name] = self._members[name]

    def _read_members(self) -> None:
        for name, member in self._members.items():
            where = self._where(name)
            if hasattr(member, KIND) and name in self._reserved:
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

    def _methods(self, kind: str) -> dict[object, str]:
        """The name of each method of this kind. One that is overridden stands for its override."""
        return {
            member: name
            for owner in self._own
            # Reversed, so that of two names for one method the one in its `def` wins.
            for name, member in reversed(dict(vars(owner)).items())
            if getattr(member, KIND, None) == kind == getattr(self._members[name], KIND, None)
        }

    def _interface(self) -> Interface:
        commands = {
            name: self._command(name, member)
            for name, member in self._members.items()
            if getattr(member, KIND, None) == "command"
        }
        by_record = dict(commands.values())
        return Interface(
            {method: commands[name][1] for method, name in self._methods("command").items()},
            by_record,
            self._methods("query"),
            codec.decoder(Union[(_NO_COMMAND, *by_record)]).decode,
            self.fields,
            self._unreplicated,
        )

    def _command(self, name: str, method: Any) -> tuple[type[msgspec.Struct], Command]:
        function: Callable[..., Any] = UNGUARDED.get(method, method)
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        for parameter in parameters:
            where = f"{self._where(name)}({parameter.name})"
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{where}: a command takes named arguments; pass a list or a dict")
            if parameter.name not in hints:
                raise TypeError(f"{where} needs an annotation, which is how it is decoded")
            codec.vet(where, hints[parameter.name], self._allow_sets)
        annotations = tuple(hints[parameter.name] for parameter in parameters)
        fields = [(each.name, hints[each.name], msgspec.UNSET) for each in parameters]
        record = msgspec.defstruct(name, fields, tag=name, **_TAGGING)
        return record, Command(
            function,
            record,
            tuple(msgspec.UNSET if p.default is p.empty else p.default for p in parameters),
            annotations if all(each in _PLAIN for each in annotations) else None,
            sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in parameters),
        )
