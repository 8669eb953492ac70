"""Encodes values exactly: their types, their order and what they share.

The recursion is C's own and counts its depth, so a limit never depends on the caller's stack.

A digest must be equal on a replica that ran the log and on one that was restored. Which immutable
objects are shared differs between those two, through constants and interning, so a digest takes
immutable objects by value and only mutable ones by identity.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport (
    PyByteArray_AS_STRING, PyByteArray_FromStringAndSize, PyByteArray_Resize,
)
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from zabfast._replicated cimport tags

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from functools import partial
from types import FunctionType

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from zabfast._native.callers.entries import as_bytes
from zabfast._native.cpython_internals.signals import raise_if_from_signal
from zabfast._replicated import converters, faults, records, steady
from zabfast._replicated.faults import Hopeless, TooDeep, TooLarge, Unfit
from zabfast._replicated.reader import Prototype


cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(object)
    bint PyPickleBuffer_Check(object)
    bint PyUnicode_IS_ASCII(object)
    const char* PyUnicode_AsUTF8AndSize(object, Py_ssize_t*) except NULL
    object PyObject_GenericGetAttr(object, object)

cdef enum:
    FIRST_BYTES = 256
    LONG = 256  # from this size, an immutable value that is held twice is not written twice
    SOLE_REFERENCES = 2  # its container's, and that of the loop which is writing the container

cdef object NO_DEFAULT = object()
cdef int ARGUMENT_DEPTH = faults.ARGUMENT_DEPTH, STATE_DEPTH = faults.STATE_DEPTH
cdef dict CONTAINERS = {
    set: tags.SET,
    steady.SortedSet: tags.SET,
    frozenset: tags.FROZENSET,
    steady.SortedFrozenSet: tags.FROZENSET,
    deque: tags.DEQUE,
    OrderedDict: tags.ORDERED_DICT,
    Counter: tags.COUNTER,
    defaultdict: tags.DEFAULTDICT,
    steady.QuietDict: tags.DEFAULTDICT,
}
cdef dict ORDINARY = steady.ORDINARY
cdef object record_for = records.record_of


@cython.final
cdef class Plan:
    """How to write the instances of one record class that have the same attributes."""

    def __init__(self, record, tuple names, classes):
        self.record, self.names = record, names
        self.label = (*classes.labels[record.cls], record.fields, names)
        self.defaults = tuple([record.defaults.get(name, lambda: NO_DEFAULT)() for name in names])
        self.hashes = tuple([xxh3_128_digest(name.encode())[:4] for name in names])
        # What a query has cached is no part of a digest. Nor is the order of attributes.
        compared = [index for index, name in enumerate(names) if name not in record.caches]
        self.order = tuple(sorted(compared, key=names.__getitem__))


cdef Writer new_writer(classes, Mode mode, Py_ssize_t budget):
    cdef Writer writer = Writer.__new__(Writer)
    writer.classes, writer.mode, writer.budget = classes, mode, budget
    writer.max_depth = ARGUMENT_DEPTH if mode == TREE else STATE_DEPTH
    writer.buffer = PyByteArray_FromStringAndSize(NULL, FIRST_BYTES)
    if mode != TREE:
        writer.numbers, writer.folded, writer.alive = {}, {}, []
    return writer


def exact(classes, Py_ssize_t budget=sys.maxsize):
    """A writer that raises `TooLarge` once it has written `budget` bytes."""
    return new_writer(classes, GRAPH, budget)


def digesting(classes, Py_ssize_t budget=sys.maxsize):
    return new_writer(classes, DIGEST, budget)


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Writer:
    def write(self, value):
        self.put(value, False)

    def digest(self, str name, value):
        """Objects are numbered afresh for each name, so one field's drift spares the others."""
        self.count, self.size = xxh3_64_intdigest(name.encode()) >> 1, 0
        self.put(value, False)
        return xxh3_128_digest(memoryview(self.buffer)[:self.size])

    cpdef bytes take(self):
        return PyByteArray_AS_STRING(self.buffer)[:self.size]

    cdef int put(self, value, bint met_once) except -1:
        """`met_once` says that the container of `value` is written only this once."""
        cls = type(value)
        if is_atom(value):
            if self.mode == TREE or not (cls is str or cls is bytes) or len(value) < LONG:
                return self.put_atom(value)
            return self.put_immutable(value)
        if self.depth == self.max_depth:
            raise TooDeep(self.max_depth)
        self.depth += 1
        if self.mode == TREE:
            self.put_contents(value)
        elif cls is list or cls is dict or self.is_mutable(value):
            self.put_mutable(value, met_once)
        else:
            self.put_immutable(value)
        self.depth -= 1
        return 0

    cdef bint is_mutable(self, value) except -1:
        cls = type(value)
        answer = self.classes.plans.get(cls)
        if answer is None:
            if converter := converters.for_class(cls):
                answer = converter.mutable
            elif cls in self.classes.labels and not isinstance(value, Enum):
                answer = not record_for(cls).frozen
            else:
                answer = cls.__hash__ is None
            self.classes.plans[cls] = answer
        return answer

    cdef int put_mutable(self, value, bint met_once) except -1:
        # Most objects have one holder, and cannot be met again. They need no entry in the table.
        if met_once and Py_REFCNT(value) <= SOLE_REFERENCES:
            self.count += self.mode == DIGEST
        elif self.put_again(value):
            return 0
        else:
            self.remember(value)
        return self.put_contents(value)

    cdef int put_immutable(self, value) except -1:
        if self.mode == GRAPH:
            if isinstance(value, (tuple, frozenset)):
                return self.put_whole(value)
            return self.put_mutable(value, True)
        if self.folded and (known := self.folded.get(<size_t><PyObject*>value)) is not None:
            return self.raw(known)
        cdef Py_ssize_t start = self.size
        cdef uint64_t count = self.count
        self.put_contents(value)
        if self.size - start >= LONG:
            known = b"\xff" + xxh3_128_digest(memoryview(self.buffer)[start:self.size])
            self.size = start
            self.raw(known)
            # With a mutable object first met inside, its next encoding would be another.
            if self.count == count and Py_REFCNT(value) > SOLE_REFERENCES:
                self.folded[<size_t><PyObject*>value] = known
                self.alive.append(value)
        return 0

    cdef int put_whole(self, value) except -1:
        """A tuple is built from its items, so they cannot refer to it. They get a copy of it."""
        if Py_REFCNT(value) <= SOLE_REFERENCES:
            return self.put_contents(value)
        if not self.put_again(value):
            self.remember(value)
            number = self.numbers.pop(<size_t><PyObject*>value)
            self.put_contents(value)
            self.numbers[<size_t><PyObject*>value] = number
        return 0

    cdef bint put_again(self, value) except -1:
        number = self.numbers.get(<size_t><PyObject*>value)
        if number is None:
            return False
        self.byte(tags.AGAIN)
        self.number(number)
        return True

    cdef int remember(self, value) except -1:
        self.numbers[<size_t><PyObject*>value] = self.count
        self.alive.append(value)  # or a converter's next temporary could take its address
        self.count += 1
        return self.byte(tags.SHARED) if self.mode == GRAPH else 0

    cdef int put_atom(self, value) except -1:
        cdef int overflow = 0
        cdef int64_t integer
        cdef double real
        cdef Py_ssize_t size
        cdef const char* text
        cls = type(value)
        if cls is str:
            if PyUnicode_IS_ASCII(value):
                text = PyUnicode_AsUTF8AndSize(value, &size)
                return self.blob(tags.STR, text, size)
            data = (<str>value).encode("utf-8", "surrogatepass")
            return self.blob(tags.STR, <bytes>data, len(data))
        if cls is bytes:
            return self.blob(tags.BYTES, <bytes>value, len(<bytes>value))
        if cls is int:
            integer = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow:
                data = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
                return self.blob(tags.BIG_INT, <bytes>data, len(data))
            self.byte(tags.INT)
            return self.number(<uint64_t>integer << 1 ^ <uint64_t>(integer >> 63))
        if cls is float:
            real = value
            if self.mode == DIGEST and real != real:
                real = NAN  # processors differ in the sign of the ones that they make
            self.byte(tags.FLOAT)
            memcpy(self.reserve(8), &real, 8)
            return 0
        return self.byte(tags.NONE if value is None else tags.TRUE if value else tags.FALSE)

    cdef int put_contents(self, value) except -1:
        cls = type(value)
        if cls is list or cls is tuple:
            self.byte(tags.LIST if cls is list else tags.TUPLE)
            return self.put_items(value, cls is list)
        if cls is dict:
            self.byte(tags.DICT)
            return self.put_pairs(value)
        if cls is str or cls is bytes:
            return self.put_atom(value)
        cdef int tag = CONTAINERS.get(cls, 0)
        if not tag:
            return self.put_object(value)
        if len(value) > self.budget:
            raise TooLarge  # before the time is spent to sort it
        self.byte(tag)
        if tag == tags.SET or tag == tags.FROZENSET:
            members = steady.in_order(value)
            if tag == tags.FROZENSET:  # whose members are hashed at once, even in a cycle
                self.needs_check |= not all([is_atom(member) for member in members])
            return self.put_items(members, False)
        if tag == tags.DEQUE:
            self.put_atom(value.maxlen)
            return self.put_items(value, True)
        if tag == tags.DEFAULTDICT:
            self.put_factory(value.default_factory)
        return self.put_pairs(value)

    cdef int put_items(self, items, bint met_once) except -1:
        cdef Py_ssize_t index = 0
        self.number(len(items))
        try:
            for item in items:
                self.put(item, met_once)
                index += 1
        except Unfit as error:
            raise error.under(f"[{index}]")
        return 0

    cdef int put_pairs(self, mapping) except -1:
        self.number(len(mapping))
        try:
            if type(mapping) is dict:
                for key, item in (<dict>mapping).items():
                    self.put(key, False)
                    self.put(item, True)
            else:
                for key, item in mapping.items():  # an OrderedDict's order is not its dict's
                    self.put(key, False)
                    self.put(item, True)
        except Unfit as error:
            raise error.under(f"[{key!r:.40}]" if is_atom(key) else "[...]")
        return 0

    cdef int put_factory(self, factory) except -1:
        """A built-in class goes by its name, and a function by the value that it makes."""
        cdef Writer inner
        if factory is None or factory in records.PURE_CLASSES.values():
            return self.put_atom(factory and factory.__name__)
        if factory is self.factory:
            return self.put_atom(True)  # as in `tree = lambda: defaultdict(tree)`
        closed = type(factory) is FunctionType and all(
            [cell.cell_contents is factory for cell in factory.__closure__ or ()]
        )
        if not (closed or isinstance(factory, (type, partial, Prototype))):
            raise Unfit("has a default_factory that may depend on other state. Use a class")
        inner = new_writer(self.classes, TREE, self.budget)
        inner.factory, inner.depth = factory, self.depth if self.mode == TREE else 0
        try:
            made = factory()
        except Exception as error:
            raise_if_from_signal(error)
            raise Unfit(f"has a default_factory that raises {error!r}") from error
        inner.put(made, False)
        return self.put_atom(inner.take())

    cdef int put_object(self, value) except -1:
        cdef Py_buffer view
        cls = type(value)
        label = self.classes.labels.get(cls)
        if label is not None:
            if not isinstance(value, Enum):
                return self.put_record(value, record_for(cls))
            self.put_layout(tags.ENUM, cls, label)
            return self.put(value._value_ if is_atom(value._value_) else (value._name_,), False)
        if PyPickleBuffer_Check(value):
            PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)
            try:
                return self.blob(tags.BYTES, <const char*>view.buf, view.len)
            finally:
                PyBuffer_Release(&view)
        if cls is memoryview and self.mode == TREE:
            return self.put_atom(viewed_bytes(value))
        converter = converters.for_class(cls)
        if converter is None:
            raise Unfit(
                f"is a {cls.__qualname__}, which cannot be replicated. Name a dataclass or an enum "
                "in an annotation, and pass any other class to zabfast.register_type"
            )
        if self.mode == TREE:
            converter = converter.alone or converter
        try:
            parts = converter.split(value)
        except MemoryError:
            raise
        except Exception as error:
            raise_if_from_signal(error)
            # No plainer form may stand in for a user's, whose failure need not repeat elsewhere.
            fault = Unfit if converter.trusted else Hopeless
            raise fault(f"is a {cls.__qualname__} that cannot be replicated: {error}") from error
        self.needs_check |= not converter.trusted
        self.put_layout(tags.CONVERTED, converter.name, (converter.name,))
        return self.put(parts, False)

    cdef int put_record(self, value, record) except -1:
        cdef dict attributes = attributes_of(value, record)
        key = (record, *attributes)
        cdef Plan plan = self.classes.plans.get(key)
        if plan is None:
            plan = self.classes.plans[key] = Plan(record, key[1:], self.classes)
        cdef bint met_once = not record.frozen
        cdef Py_ssize_t index = 0
        self.put_layout(tags.RECORD, record.cls if self.mode == DIGEST else plan, plan.label)
        try:
            for index in plan.order if self.mode == DIGEST else range(len(plan.names)):
                item = attributes[plan.names[index]]
                if self.is_default(item, plan.defaults[index]):
                    if self.mode == DIGEST:
                        continue  # so that a class which lacks the field has the same digest
                    self.byte(tags.DEFAULT)
                elif self.mode == DIGEST:
                    self.raw(plan.hashes[index])
                self.put(item, met_once)
        except Unfit as error:
            raise error.under(f".{plan.names[index]}")
        return self.byte(tags.NONE) if self.mode == DIGEST else 0

    cdef int put_layout(self, int tag, key, label) except -1:
        """A label is written at its first use, and after that only its number."""
        cdef Writer inner
        self.byte(tag)
        if self.mode == DIGEST:  # a class may be renamed, unless the name tells it from another
            named = tag == tags.CONVERTED or key in self.classes.rivals
            return self.put_atom(label[0]) if named else 0
        if self.layouts is None:
            self.layouts = {}
        number = self.layouts.get(key)
        if number is not None:
            return self.number(number)
        self.number(0)
        self.layouts[key] = len(self.layouts) + 1
        data = self.classes.plans.get(key if tag == tags.RECORD else label)
        if data is None:
            inner = new_writer(None, TREE, sys.maxsize)
            inner.put(label, False)
            data = self.classes.plans[key if tag == tags.RECORD else label] = inner.take()
        return self.put_atom(data)

    cdef bint is_default(self, value, default) except -1:
        if value is default:
            return True
        cls = type(value)
        if cls is not type(default) and ORDINARY.get(cls) is not type(default):
            return False
        if is_atom(value) and cls is not float:
            return value == default
        if cls is float and value != default:
            return False
        if isinstance(value, (list, dict, set, tuple)) and len(value) != len(default):
            return False
        if (cls is list or cls is dict) and not value:
            return True
        return same(value, default, self.classes)

    # Bytes

    cdef char* reserve(self, Py_ssize_t size) except NULL:
        self.budget -= size
        if self.budget < 0:
            raise TooLarge
        self.size += size
        if self.size > len(self.buffer):
            PyByteArray_Resize(self.buffer, self.size + self.size // 2)
        return PyByteArray_AS_STRING(self.buffer) + self.size - size

    cdef int byte(self, unsigned char value) except -1:
        self.reserve(1)[0] = <char>value
        return 0

    cdef int number(self, uint64_t value) except -1:
        while value >= 0x80:
            self.byte(value & 0x7F | 0x80)
            value >>= 7
        return self.byte(value)

    cdef int raw(self, bytes data) except -1:
        memcpy(self.reserve(len(data)), <const char*>data, len(data))
        return 0

    cdef int blob(self, int tag, const char* data, Py_ssize_t size) except -1:
        self.byte(tag)
        self.number(size)
        if size:
            memcpy(self.reserve(size), data, size)
        return 0


def viewed_bytes(view):
    try:
        return as_bytes(view)
    except TypeError as error:
        raise Hopeless(f"cannot be replicated: {error}") from None


cpdef bint same(value, small, classes) except -1:
    """Whether two values are exactly alike. The time taken depends only on the second."""
    cdef Writer first = new_writer(classes, TREE, sys.maxsize), second
    try:
        first.put(small, False)
        second = new_writer(classes, TREE, first.size)
        second.put(value, False)
    except (TooLarge, Unfit):
        return False
    return first.take() == second.take()


cpdef dict attributes_of(value, record):
    """The attributes that an instance really has. It may be the instance's own dict."""
    if record.is_tuple:
        return dict(zip(record.fields, value))
    cdef dict found = value.__dict__ if record.has_dict else {}
    if record.slots or "__orig_class__" in found or "_attrs_cached_hash" in found:
        found = found.copy()
        for name in record.slots:
            try:
                found[name] = PyObject_GenericGetAttr(value, name)
            except AttributeError:
                pass
        found.pop("__orig_class__", None)  # only typing's note of how a generic was made
        if "_attrs_cached_hash" in found:
            found["_attrs_cached_hash"] = None  # a hash of text holds in one process only
    return found
