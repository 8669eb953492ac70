"""Types that are stored as simpler values: the standard library's, NumPy's and users' own."""

import ipaddress
import pathlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from zabfast._replicated.faults import Unavailable

T = TypeVar("T")


@dataclass(frozen=True)
class Converter:
    """`join(split(value))` cannot be told from `value`."""

    name: str
    cls: Any
    split: Callable[[Any], object]
    join: Callable[[Any], object]
    trusted: bool = True  # a snapshot that needs a user's converter is read back before it counts
    alone: "Converter | None" = None  # stands in for this one where values share nothing

    @property
    def mutable(self) -> bool:
        by_identity = not self.trusted and self.cls.__eq__ is object.__eq__
        return by_identity or self.cls.__hash__ is None


_by_class: dict[type, Converter] = {}
_by_name: dict[str, Converter] = {}


def register_type(cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Lets `Replicated` classes hold instances of `cls`, stored as what `encode` returns.

    Call it before the first machine is made, in every process.
    """
    name = f"+{cls.__qualname__}"
    if name in _by_name and _by_name[name].cls.__module__ != cls.__module__:
        raise TypeError(f"another class named {cls.__qualname__} is registered already")
    _add(Converter(name, cls, encode, partial(_on_this_host, name, decode), trusted=False))


def for_class(cls: type) -> Converter | None:
    if cls not in _by_class:
        _load(cls.__module__)
    return _by_class.get(cls)


def for_name(name: str) -> Converter | None:
    if name not in _by_name:
        _on_this_host(name, _load, name)
    return _by_name.get(name)


def _on_this_host(name: str, step: Callable[[Any], T], argument: object) -> T:
    """A step that rests on this process's files, libraries or code, and worked for the writer."""
    try:
        return step(argument)
    except Exception as error:
        raise Unavailable(f"this host cannot rebuild a {name.lstrip('+')}: {error!r}") from error


def _add(converter: Converter) -> None:
    _by_class[converter.cls] = _by_name[converter.name] = converter


def _load(dotted: str) -> None:
    """These libraries are imported only by programs that use them."""
    package = dotted.partition(".")[0]
    if package == "numpy":
        _load_numpy()
    elif package == "pydantic_core":
        _load_pydantic()
    elif package in ("fractions", "Fraction"):
        _load_fractions()
    elif package in ("zoneinfo", "ZoneInfo"):
        _load_zoneinfo()


@cache
def _load_numpy() -> None:
    from zabfast._replicated import arrays

    whole = Converter("numpy.ndarray", arrays.Array, arrays.split_whole, arrays.join_whole)
    _add(Converter(whole.name, whole.cls, arrays.split, arrays.join, alone=whole))
    for cls in arrays.SCALARS:
        _add(Converter(f"numpy.{cls.__name__}", cls, arrays.split_scalar, arrays.join_scalar))


@cache
def _load_pydantic() -> None:
    zone = import_module("pydantic_core").TzInfo  # of each aware datetime that pydantic parses
    _add(
        Converter("pydantic_core.TzInfo", zone, lambda it: it.utcoffset(None).total_seconds(), zone)
    )


@cache
def _load_fractions() -> None:
    _by_arguments(import_module("fractions").Fraction, attrgetter("numerator", "denominator"))


@cache
def _load_zoneinfo() -> None:
    from zoneinfo import ZoneInfo

    def split(zone: ZoneInfo) -> str:
        if zone.key is None:
            raise TypeError("it was read from a file, and has no key")
        return zone.key

    _add(Converter("ZoneInfo", ZoneInfo, split, partial(_on_this_host, "ZoneInfo", ZoneInfo)))


def _by_arguments(cls: type, split: Callable[[Any], object]) -> None:
    _add(Converter(cls.__name__, cls, split, lambda parts: cls(*parts)))


def _by_text(cls: type) -> None:
    _add(Converter(cls.__name__, cls, str, lambda text: cls(_expect(str, text))))


def _with_fold(cls: type, *names: str) -> None:
    split = attrgetter(*names, "hour", "minute", "second", "microsecond", "tzinfo", "fold")
    _add(Converter(cls.__name__, cls, split, lambda parts: cls(*parts[:-1], fold=parts[-1])))


def _expect(cls: type[T], value: object) -> T:
    if not isinstance(value, cls):
        raise TypeError(f"expected a {cls.__name__}")
    return value


_with_fold(datetime, "year", "month", "day")
_with_fold(time)
_by_arguments(date, attrgetter("year", "month", "day"))
_by_arguments(timedelta, attrgetter("days", "seconds", "microseconds"))
_by_arguments(timezone, lambda zone: zone.__getinitargs__())
_by_arguments(complex, attrgetter("real", "imag"))
_by_arguments(range, attrgetter("start", "stop", "step"))
_by_arguments(msgspec.msgpack.Ext, lambda ext: (ext.code, bytes(ext.data)))
_add(Converter("UUID", UUID, attrgetter("bytes"), lambda data: UUID(bytes=_expect(bytes, data))))
_add(Converter("bytearray", bytearray, bytes, lambda data: bytearray(_expect(bytes, data))))
_add(Converter("Raw", msgspec.Raw, bytes, msgspec.Raw))
_add(Converter("UNSET", msgspec.UnsetType, lambda _: None, lambda _: msgspec.UNSET))
for _cls in Decimal, pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath:
    _by_text(_cls)
for _kind in "Address", "Network", "Interface":
    _by_text(getattr(ipaddress, f"IPv4{_kind}"))
    _by_text(getattr(ipaddress, f"IPv6{_kind}"))
