"""One description for dataclasses, attrs classes, msgspec structs and pydantic models.

An instance is stored as its attributes and rebuilt from them, so none of its class's code runs.
"""

import dataclasses
import inspect
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, cached_property, partial
from types import FunctionType, MemberDescriptorType
from typing import Any, get_type_hints

import msgspec

PURE_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for group in (
        (bool, int, float, str, bytes, bytearray, tuple, list, dict, set, frozenset),
        (deque, Counter, OrderedDict, defaultdict),
    )
    for cls in group
}
_MARKS = "__dataclass_fields__", "__struct_fields__", "__attrs_attrs__", "__pydantic_validator__"

Factory = Callable[[], object]


def is_record(cls: object) -> bool:
    return isinstance(cls, type) and (is_named_tuple(cls) or any(hasattr(cls, m) for m in _MARKS))


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


class Record:
    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.is_tuple = is_named_tuple(cls)
        self.is_struct = issubclass(cls, msgspec.Struct)
        self.is_model = hasattr(cls, "model_fields")
        factories = dict(_fields(cls))
        self.fields = tuple(factories)
        self.defaults = {name: make for name, make in factories.items() if make and _is_pure(make)}
        """For the fields that old data may lack. These give the same value on every replica."""
        self.impure = {name for name, make in factories.items() if make} - self.defaults.keys()
        members = {name: inspect.getattr_static(cls, name, None) for name in dir(cls)}
        self.slots = tuple(n for n, it in members.items() if type(it) is MemberDescriptorType)
        self.guarded = {n for n, it in members.items() if inspect.isdatadescriptor(it)}
        self.guarded -= {*self.slots}
        self.caches = {n for n, it in members.items() if isinstance(it, cached_property)}
        self.has_dict = bool(cls.__dictoffset__) and not self.is_tuple
        self.frozen = self.is_tuple or (_is_frozen(cls) and cls.__eq__ is not object.__eq__)

    @cached_property
    def hints(self) -> dict[str, Any]:
        if self.is_model:
            return {name: field.annotation for name, field in self.cls.model_fields.items()}
        hints = get_type_hints(self.cls, include_extras=True)
        return {name: hints.get(name, Any) for name in self.fields}


record_of: Callable[[type], Record] = cache(Record)


def _fields(cls: Any) -> Iterator[tuple[str, Factory | None]]:
    """Each field, with what makes its default if it has one."""
    if is_named_tuple(cls):
        missing = object()
        for name in cls._fields:
            yield name, _factory(cls._field_defaults.get(name, missing), missing, missing)
    elif dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            yield field.name, _factory(field.default, field.default_factory, dataclasses.MISSING)
    elif issubclass(cls, msgspec.Struct):
        for info in msgspec.structs.fields(cls):
            yield info.name, _factory(info.default, info.default_factory, msgspec.NODEFAULT)
    elif hasattr(cls, "__attrs_attrs__"):
        from attr import NOTHING

        for each in cls.__attrs_attrs__:
            factory = getattr(each.default, "factory", NOTHING)
            yield each.name, _factory(each.default, factory, NOTHING)
    else:
        for name, each in cls.model_fields.items():
            default = None if each.is_required() else partial(deepcopy, each.default)
            yield name, each.default_factory or default


def _factory(default: object, factory: Any, missing: object) -> Factory | None:
    if factory is not missing:
        return factory  # type: ignore[no-any-return]
    return None if default is missing else partial(deepcopy, default)


def _is_pure(make: object) -> bool:
    """Whether it is sure to give the same value everywhere, unlike `uuid4` or `time.time`."""
    if isinstance(make, partial):
        return make.func is deepcopy or make.func in PURE_CLASSES.values()
    if isinstance(make, FunctionType):
        code = make.__code__
        names = {*code.co_names, *code.co_freevars}
        nested = any(map(inspect.iscode, code.co_consts))
        return not (code.co_argcount or nested) and names <= PURE_CLASSES.keys()
    if is_record(make):
        plain = not hasattr(make, "__post_init__")
        return plain and all(each is not make and _is_pure(each) for _, each in _fields(make))
    return make in PURE_CLASSES.values()


def _is_frozen(cls: Any) -> bool:
    for options in "__dataclass_params__", "__struct_config__":
        if hasattr(cls, options):
            return bool(getattr(cls, options).frozen)
    if hasattr(cls, "model_config"):
        return bool(cls.model_config.get("frozen"))
    return bool(cls.__setattr__.__name__ == "_frozen_setattrs")  # attrs
