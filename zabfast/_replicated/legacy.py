"""Disk format 1, in which calls and snapshots are MessagePack, decoded by their annotations.

Its data stays readable. Calls are still written in it while a member of that format is left.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from functools import cache
from types import GenericAlias
from typing import Any, get_args, get_origin

import msgspec

from zabfast._replicated import hints
from zabfast._replicated.faults import Incompatible, Malformed
from zabfast._replicated.records import is_record, record_of


def _flatten(value: object) -> object:
    if type(value) is deque:
        return list(value), value.maxlen
    raise TypeError(f"a {type(value).__name__} cannot be encoded")


def _rebuild(hint: Any, plain: object) -> object:
    """A container that msgspec lacks. It hands over untyped data, which is decoded again."""
    container, items = get_origin(hint) or hint, get_args(hint)
    if container is deque:
        stored = GenericAlias(tuple, (GenericAlias(list, items or Any), int | None))
        return deque(*_decoder(stored).decode(_encode(plain)))
    if container not in (Counter, OrderedDict):
        raise TypeError(f"a {container.__name__} cannot be decoded")
    items = (*(items or [Any]), int) if container is Counter else items or (Any, Any)
    return container(_decoder(GenericAlias(dict, items)).decode(_encode(plain)))


_encode = msgspec.msgpack.Encoder(enc_hook=_flatten).encode


@cache
def _decoder(hint: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(hint, dec_hook=_rebuild)


def coerce(value: object, hint: Any) -> Any:
    """What msgspec makes of the value for this annotation. Raises ValueError or TypeError."""
    return _decode(_encode(value), hint)


def encode_call(
    name: str, arguments: Mapping[str, object], annotations: Mapping[str, Any]
) -> bytes:
    """Raises TypeError, ValueError or OverflowError if the format cannot hold the call."""
    data = _encode({"@": name, **arguments})
    for parameter, stored in split(data).items():
        if parameter != "@":
            _decode(stored, annotations[parameter])
    return data


def split(data: bytes) -> dict[str, msgspec.Raw]:
    """A snapshot's fields, or a call's arguments and its name."""
    try:
        return _decoder(dict[str, msgspec.Raw]).decode(data)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(str(error)) from None


def split_call(data: bytes) -> tuple[str, dict[str, msgspec.Raw]]:
    arguments = split(data)
    try:
        return _decoder(str).decode(arguments.pop("@")), arguments
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
        raise Malformed("it has no command's name") from None


def decode(data: msgspec.Raw, hint: Any) -> Any:
    try:
        return _decode(data, hint)
    except (TypeError, ValueError) as error:
        raise Incompatible(str(error)) from None


def _decode(data: bytes | msgspec.Raw, hint: Any) -> Any:
    value = _decoder(hint).decode(data)
    known, impure = _field_names(hint)
    if known and (again := _encode(value)) != bytes(data):
        _compare(msgspec.msgpack.decode(data), msgspec.msgpack.decode(again), known, impure)
    return value


@cache
def _field_names(hint: Any) -> tuple[set[str], set[str]]:
    """Those of all records within `hint`, and those whose default differs between replicas."""
    known: set[str] = set()
    impure: set[str] = set()
    for _, cls, _ in hints.walk("", hint):
        known.update(getattr(cls, "__struct_encode_fields__", None) or hints.fields_of(cls))
        impure.update(record_of(cls).impure if is_record(cls) else ())
    return known, impure


def _compare(stored: object, kept: object, known: set[str], impure: set[str]) -> None:
    """msgspec drops fields that it does not know, and calls the factories of those it misses."""
    if isinstance(stored, dict) and isinstance(kept, dict):
        for key in stored.keys() - kept.keys() - known:
            raise ValueError(f"it has an unknown field {key!r:.80}")
        for key in (kept.keys() - stored.keys()) & impure:
            raise ValueError(f"it lacks {key!r}, whose default is not the same on every replica")
        for key in stored.keys() & kept.keys():
            _compare(stored[key], kept[key], known, impure)
    elif isinstance(stored, list) and isinstance(kept, list):
        for one, other in zip(stored, kept, strict=False):
            _compare(one, other, known, impure)
