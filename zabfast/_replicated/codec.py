"""MessagePack for annotated values, and the refusal of annotations that would not replicate."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect

from zabfast.errors import ZabError


class Incompatible(ZabError):
    """Stored data was written by a different version of the class. It halts this replica."""


def _flatten(value: object) -> object:
    if type(value) is deque:
        return list(value), value.maxlen
    raise TypeError(f"a {type(value).__name__} cannot be encoded")


def _stored_as(annotation: Any) -> Any:
    """The annotation under which a container that msgspec lacks is stored, or None."""
    container, items = get_origin(annotation) or annotation, get_args(annotation)
    if container is deque:
        return GenericAlias(tuple, (GenericAlias(list, items or Any), int | None))
    if container is Counter:
        return GenericAlias(dict, (*(items or [Any]), int))
    if container is OrderedDict:
        return GenericAlias(dict, items or (Any, Any))
    return None


def _rebuild(annotation: Any, plain: object) -> object:
    # msgspec hands over untyped data. Decoding it again gives the items their types.
    stored = decoder(_stored_as(annotation)).decode(encode(plain))
    container = get_origin(annotation) or annotation
    return deque(*stored) if container is deque else container(stored)


encode = msgspec.msgpack.Encoder(enc_hook=_flatten).encode


@cache
def decoder(annotation: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(annotation, dec_hook=_rebuild)


def _parts(annotation: Any) -> list[Any]:
    """Every annotation that a value of `annotation` can contain, its own included.

    msgspec.inspect has such a tree, but forgets the item types of the containers that it lacks.
    """
    parts = [annotation]
    for part in parts:  # grows as it is read
        parts.extend([child for child in _children(part) if child not in parts])
    return parts


def _children(annotation: Any) -> list[Any]:
    origin, items = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return []
    if origin is Annotated:
        return [items[0]]
    children = [item for item in items if item is not Ellipsis]
    for link in "__supertype__", "__value__":  # of a NewType, and of a `type` statement
        if hasattr(origin, link):
            return [*children, getattr(origin, link)]
    if _is_record(origin) or hasattr(origin, "_fields"):  # the second is a NamedTuple
        hints = get_type_hints(origin).values()
        children += [hint for hint in hints if (get_origin(hint) or hint) is not ClassVar]
    return children


def _is_record(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    marks = "__dataclass_fields__", "__struct_fields__", "__attrs_attrs__", "__required_keys__"
    return any(hasattr(cls, mark) for mark in marks)


def _objection(annotation: Any, allow_sets: bool) -> str | None:
    kind, container = inspect.type_info(annotation), get_origin(annotation) or annotation
    if isinstance(kind, inspect.SetType | inspect.FrozenSetType) and not allow_sets:
        return (
            "a set iterates in a different order on each replica. Use dict[T, None], or put "
            "`allow_sets = True` in the class if no command depends on a set's order"
        )
    if container is defaultdict:
        return "reading a defaultdict changes it on one replica only. Use dict and setdefault"
    if isinstance(container, type) and issubclass(container, Mapping):
        keys = _parts(get_args(annotation)[0]) if get_args(annotation) else []
        if any(map(_is_record, keys)):
            return "a record cannot be a dict's key, where it could never gain a field. Use a tuple"
    if isinstance(kind, inspect.CustomType) and not _stored_as(kind.cls):
        return (
            f"{kind.cls!r} cannot be stored. Use plain data or a dataclass, or Local[...] for an "
            "attribute that is not replicated"
        )
    return None


def vet(where: str, annotation: Any, allow_sets: bool) -> None:
    """Raises TypeError unless every replica would get equal values of `annotation`."""
    try:
        objections = [_objection(part, allow_sets) for part in _parts(annotation)]
    except TypeError as error:
        raise TypeError(f"{where}: {error}") from error
    if objection := next(filter(None, objections), None):
        raise TypeError(f"{where}: {objection}")


def has_records(annotation: Any) -> bool:
    """Whether decoding can drop a field that it does not know."""
    return any(map(_is_record, _parts(annotation)))


def dropped_field(data: bytes | msgspec.Raw, decoded: object) -> str | None:
    """The name of a field that `data` holds and its decoded form does not."""
    again = encode(decoded)
    if memoryview(data).tobytes() == again:
        return None
    return _missing(msgspec.msgpack.decode(data), msgspec.msgpack.decode(again))


def _missing(stored: object, kept: object) -> str | None:
    if isinstance(stored, dict) and isinstance(kept, dict):
        if lost := [key for key in stored if key not in kept]:
            return repr(lost[0])
        return _missing(list(stored.values()), [kept[key] for key in stored])
    if isinstance(stored, list) and isinstance(kept, list):
        return next(filter(None, map(_missing, stored, kept)), None)
    return None
