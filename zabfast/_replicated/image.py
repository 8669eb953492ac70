"""A machine's fields as a snapshot, and as digests."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from xxhash import xxh3_64_intdigest

from zabfast._replicated import hints, legacy, reader, writer
from zabfast._replicated.agenda import Saved
from zabfast._replicated.faults import Incompatible, TooDeep, TooLarge, Unfit
from zabfast._replicated.schema import Schema
from zabfast._replicated.shapes import shape_of

_MARK = b"\xc1"  # which no snapshot of format 1 starts with
AGENDA = "the timers"  # which no attribute can be called
Fields = dict[str, object]


@dataclass
class Image:
    schema: Schema
    version: int
    zxid: int  # of the last command, or 0 if there has been none
    fields: Fields
    indexes: Fields
    agenda: Saved | None = None


def encode(image: Image, initial: Mapping[str, object], budget: int = sys.maxsize) -> bytes:
    """Raises TypeError rather than give a snapshot that would restore wrongly."""
    schema = image.schema
    output = writer.exact(schema.classes, budget)
    output.write((image.version, image.zxid, len(image.fields)))
    for name, value in image.fields.items():
        untouched = name in initial and writer.same(value, initial[name], schema.classes)
        output.write((name, _fingerprint(schema, name), untouched))
        _naming(schema, name, output.write, value)
    if image.agenda:
        output.write(AGENDA)
        output.write(image.agenda)
    end = output.size
    for name, value in image.indexes.items():
        try:
            output.write(name)
            output.write(value)
        except Unfit:
            break  # it is `Local`, so it may hold anything
        end = output.size
    data = _MARK + output.take()[:end]
    if output.needs_check:
        _check(image, data)
    return data


def digests(schema: Schema, fields: Fields, budget: int = sys.maxsize) -> dict[str, bytes]:
    output = writer.digesting(schema.classes, budget)
    return {
        name: _naming(schema, name, output.digest, name, fields[name]) for name in sorted(fields)
    }


def version_of(data: bytes) -> int:
    return int(reader.exact(data[1:64], None).read()[0]) if data.startswith(_MARK) else 0


def decode(data: bytes, newest: Schema, pulse: Callable[[], None] | None = None) -> Image:
    """Fields that are newer than the snapshot are left out."""
    schema = newest.serving(version_of(data))
    if not data.startswith(_MARK):
        return Image(schema, 0, 1, dict(_read_format_1(data, schema)), {})
    source = reader.exact(data[1:], schema.classes, pulse)
    version, zxid, count = source.read()
    image = Image(schema, version, zxid, {}, {})
    for _ in range(count):
        name, fingerprint, untouched = source.read()
        try:
            if name in schema.fields:
                image.fields[name] = source.read()
                if fingerprint != _fingerprint(schema, name):
                    check_field(schema, name, image.fields[name])
            elif untouched:
                source.read(wanted=False)
            else:
                raise Incompatible("there is no such field")
        except (Incompatible, Unfit) as error:
            raise _unreadable(schema, name, error) from None
    while not source.finished:
        if (name := source.read()) == AGENDA:
            image.agenda = source.read()
        else:
            image.indexes[name] = source.read(wanted=name in schema.watched)
    return image


def check_field(schema: Schema, name: str, value: object) -> None:
    """For a value that was kept under another annotation."""
    try:
        shape_of(schema.fields[name]).check(value)
    except TooDeep:
        pass  # it has cycles, and has fitted so far
    except Unfit as error:
        raise error.under(name) from None


def _read_format_1(data: bytes, schema: Schema) -> Iterator[tuple[str, object]]:
    for name, stored in legacy.split(data).items():
        try:
            if name not in schema.fields:
                raise Incompatible("there is no such field")
            yield name, legacy.decode(stored, schema.fields[name])
        except Incompatible as error:
            raise _unreadable(schema, name, error) from None


def _unreadable(schema: Schema, name: str, error: Exception) -> Incompatible:
    return Incompatible(
        f"the snapshot has a field {name!r:.80} that this version of {schema.cls.__name__} cannot "
        f"read ({error}): upgrade this replica, or give its class a @migration"
    )


def _check(image: Image, data: bytes) -> None:
    """A user's converter may be wrong, and a restore is too late to find out."""
    schema = image.schema
    try:
        restored = digests(schema, decode(data, schema).fields)
    except (TooLarge, MemoryError):
        raise
    except Exception as error:
        raise TypeError(f"{schema.cls.__name__} could not be restored: {error}") from error
    for name, digest in digests(schema, image.fields).items():
        if restored[name] != digest:
            raise TypeError(f"{schema.cls.__name__}.{name} would be restored as something else")


@cache
def _fingerprint(schema: Schema, name: str) -> int:
    """It changes with the types that a field's annotation names."""
    parts = hints.walk(name, schema.fields[name])
    return xxh3_64_intdigest(
        repr([(at, getattr(it, "__name__", "")) for at, it, _ in parts]).encode()
    )


def _naming(schema: Schema, name: str, function: Callable[..., Any], *args: object) -> Any:
    try:
        return function(*args)
    except Unfit as error:
        raise error.under(f"{schema.cls.__name__}.{name}") from error.__cause__
