"""Decodes what the writer encoded. The bytes may be hostile, so every read is checked.

Raises `Malformed` for bytes that nothing wrote, and `Incompatible` for a class or a field that this
version lacks. With no classes it describes records as dicts, and builds nothing of a user's.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from zabfast._native.cpython_internals.objects cimport allocate
from zabfast._replicated cimport tags

from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from functools import lru_cache
from sys import intern

from zabfast._replicated import converters, faults, records
from zabfast._replicated.faults import Incompatible, Malformed, Unavailable
from zabfast._replicated.records import is_record, record_of


cdef extern from "Python.h":
    int generic_setattr "PyObject_GenericSetAttr" (object, object, PyObject*) except -1

cdef enum:
    UNSHARED = -1
    PULSE_MASK = 0xFFFF
    MAX_CACHED_LABEL = 1 << 12  # bytes

cdef enum Action:
    SET, STORE, DROP  # by setattr, in the instance's dict, or not at all

cdef object UNFINISHED = object()
cdef int ARGUMENT_DEPTH = faults.ARGUMENT_DEPTH, STATE_DEPTH = faults.STATE_DEPTH


cpdef blank(record):
    """An instance with no attributes, made with none of its class's code."""
    cls = record.cls
    if record.is_struct:
        return allocate(cls)
    return object.__new__(cls)


cpdef int set_attribute(instance, record, str name, value) except -1:
    if name in record.guarded:
        instance.__dict__[name] = value
        return 0
    return generic_setattr(instance, name, <PyObject*>value)


@cython.final
cdef class Prototype:
    """Stands for a defaultdict's function, by decoding anew the value that it made."""

    cdef bytes data
    cdef object classes

    def __call__(self):
        return self.make(0)

    cdef make(self, int depth):
        cdef Reader reader = new_reader(self.data, self.classes, False)
        reader.factory, reader.depth = self, depth
        return reader.get()

    def __deepcopy__(self, memo):
        return self


@cython.final
cdef class Layout:
    """A stored class, matched with this version's. `cls` is None if there is no match."""


@lru_cache(1024)
def layout_of(int tag, bytes label, classes):
    cdef Layout layout = Layout.__new__(Layout)
    cdef Reader reader = new_reader(label, None, False)
    reader.lenient = False  # so that a label cannot hold another
    parts = reader.get()
    layout.name = parts[0]
    if tag == tags.CONVERTED:
        layout.converter = converters.for_name(layout.name)
        layout.cls = layout.converter and layout.converter.cls
        return layout
    cls = classes and classes.find(layout.name, parts[1])
    if tag == tags.ENUM:
        layout.cls = cls if cls and issubclass(cls, Enum) else None
        return layout
    declared, layout.names = parts[2], tuple(map(intern, parts[3]))
    if is_record(cls):
        layout.cls, layout.record = cls, record_of(cls)
        layout.missing = tuple([
            name for name in layout.record.fields if name not in declared and name not in parts[3]
        ])
        layout.actions = bytes([action(layout.record, name, declared) for name in layout.names])
    return layout


cdef Action action(record, name, declared) except *:
    if name not in record.fields and name not in record.slots:
        if name in declared or not record.has_dict:
            return DROP
    return STORE if name in record.guarded else SET


cdef Reader new_reader(bytes data, classes, bint shares):
    cdef Reader reader = Reader.__new__(Reader)
    reader.data, reader.classes, reader.shares = data, classes, shares
    reader.lenient = classes is None
    reader.max_depth = STATE_DEPTH if shares else ARGUMENT_DEPTH
    if shares:
        reader.shared, reader.unfilled = [], []
    return reader


def exact(bytes data not None, classes, pulse=None):
    """A reader for `writer.exact`. It calls `pulse` now and then."""
    cdef Reader reader = new_reader(data, classes, True)
    reader.pulse = pulse
    return reader


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Reader:
    @property
    def finished(self):
        return self.at == len(self.data)

    def read(self, bint wanted=True):
        """The next value. One that is not `wanted` may hold classes that this version lacks."""
        try:
            value = self.get() if wanted else self.get_dropped()
            self.fill(0)
        except (Incompatible, Malformed, MemoryError):
            raise
        except Exception as error:  # such as a key that cannot be hashed
            raise Malformed(f"a value cannot be rebuilt: {error!r}") from error
        return value

    cdef get(self):
        cdef unsigned char tag = self.byte()
        cdef Py_ssize_t slot = UNSHARED
        if tag == tags.SHARED and self.shares:
            slot, tag = len(self.shared), self.byte()
            self.shared.append(UNFINISHED)
        if self.pulse is not None:
            self.steps += 1
            if self.steps & PULSE_MASK == 0:
                self.pulse()
        return self.keep(self.get_tagged(tag, slot), slot)

    cdef keep(self, value, Py_ssize_t slot):
        """A mutable object is kept before it is filled, as its contents may refer to it."""
        if slot != UNSHARED:
            self.shared[slot] = value
        return value

    cdef get_tagged(self, unsigned char tag, Py_ssize_t slot):
        cdef uint64_t number
        cdef double real
        if tag <= tags.TRUE:
            return None if tag == tags.NONE else tag == tags.TRUE
        if tag == tags.FLOAT:
            memcpy(&real, self.take(8), 8)
            return real
        if tag <= tags.BYTES:
            number = self.number()
            if tag == tags.INT:
                return <int64_t>(number >> 1) ^ -<int64_t>(number & 1)
            if tag == tags.STR:
                return PyUnicode_DecodeUTF8(self.take(number), number, "surrogatepass")
            data = self.take(number)[:number]
            return data if tag == tags.BYTES else int.from_bytes(data, "little", signed=True)
        if tag == tags.AGAIN and self.shares:
            value = self.shared[self.number()]
            if value is UNFINISHED:
                raise Malformed("a value that is built from its contents contains itself")
            return value
        if self.depth == self.max_depth:
            raise Malformed(f"a value is nested more than {self.max_depth} deep")
        self.depth += 1
        value = self.get_container(tag, slot)
        self.depth -= 1
        return value

    cdef get_container(self, unsigned char tag, Py_ssize_t slot):
        cdef Layout layout
        if tag == tags.LIST:
            return self.get_items(self.keep([], slot))
        if tag == tags.TUPLE:
            return tuple(self.get_items([]))
        if tag == tags.DICT:
            return self.get_pairs(self.keep({}, slot))
        if tag == tags.RECORD:
            return self.get_record(self.get_layout(tag), slot)
        if tag == tags.CONVERTED:
            return self.get_converted(self.get_layout(tag))
        if tag == tags.ENUM:
            layout, key = self.get_layout(tag), self.get()
            if layout.cls is None:
                return key
            try:
                return layout.cls[key[0]] if type(key) is tuple else layout.cls(key)
            except (KeyError, ValueError):
                raise Incompatible(f"{layout.name:.80} has no member {key!r:.80}") from None
        if tag == tags.FROZENSET:
            return frozenset(self.get_items([]))
        if tag == tags.SET:
            members = self.keep(set(), slot)
            if self.shares:
                self.unfilled.append((set.update, members, self.get_items([])))
            else:
                set.update(members, self.get_items([]))
            return members
        if tag == tags.DEQUE:
            queue = self.keep(deque((), self.get()), slot)
            queue.extend(self.get_items([]))
            return queue
        if tag == tags.ORDERED_DICT or tag == tags.COUNTER:
            mapping = Counter() if tag == tags.COUNTER else OrderedDict()
            return self.get_pairs(self.keep(mapping, slot))
        if tag == tags.DEFAULTDICT:
            return self.get_pairs(self.keep(defaultdict(self.get_factory()), slot))
        raise Malformed(f"no value starts with the byte {tag}")

    cdef list get_items(self, list items):
        cdef uint64_t _
        for _ in range(self.number()):
            items.append(self.get())
        return items

    cdef get_pairs(self, mapping):
        cdef uint64_t _
        cdef list later = None
        for _ in range(self.number()):
            key = self.get()
            item = self.get()
            if later is None and self.shares and type(key) is not str and type(key) is not int:
                later = []
            if later is None:
                mapping[key] = item
            else:
                later.append((key, item))
        if later is not None:
            self.unfilled.append((store_pairs, mapping, later))
        return mapping

    cdef int fill(self, Py_ssize_t start) except -1:
        """Keys are hashed last, since one in a cycle may still lack attributes when it is read."""
        if self.shares:
            for store, container, contents in self.unfilled[start:]:
                store(container, contents)
            del self.unfilled[start:]
        return 0

    cdef get_factory(self):
        cdef Prototype prototype
        stored = self.get()
        if type(stored) is not bytes:
            return self.factory if stored is True else stored and records.PURE_CLASSES[stored]
        prototype = Prototype.__new__(Prototype)
        prototype.data, prototype.classes = stored, self.classes
        if not (self.shares or self.lenient):
            prototype.make(self.depth)  # so that a call cannot leave a broken one in the state
        return prototype

    cdef get_record(self, Layout layout, Py_ssize_t slot):
        cdef Py_ssize_t index
        cdef bint at_default
        record = layout.record
        cdef bint by_name = record is None or record.is_tuple
        instance = {} if by_name else self.keep(blank(record), slot)
        if record is None:
            self.keep(instance, slot)
        for index in range(len(layout.names)):
            name, at_default = layout.names[index], self.skip(tags.DEFAULT)
            if record is not None and layout.actions[index] == DROP:
                if not (at_default or self.lenient):
                    raise Incompatible(f"{layout.name:.80} has no field {name!r:.80}")
                self.get_dropped()
                continue
            value = self.get()
            if by_name:
                instance[name] = value
            elif layout.actions[index] == SET:
                generic_setattr(instance, name, <PyObject*>value)
            else:
                instance.__dict__[name] = value
        for name in layout.missing or ():
            if name not in record.defaults:
                raise Incompatible(
                    f"a stored {layout.name:.80} lacks {name!r}, which has no default that is "
                    "the same on every replica"
                )
            if by_name:
                instance[name] = record.defaults[name]()
            else:
                set_attribute(instance, record, name, record.defaults[name]())
        if by_name and record is not None:
            return tuple.__new__(record.cls, [instance[name] for name in record.fields])
        return instance

    cdef get_converted(self, Layout layout):
        cdef Py_ssize_t start = len(self.unfilled) if self.shares else 0
        parts = self.get()
        self.fill(start)
        if layout.cls is None:
            return parts
        converter = layout.converter if self.shares else layout.converter.alone or layout.converter
        return converter.join(parts)

    cdef get_dropped(self):
        lenient, self.lenient = self.lenient, True
        value = self.get()
        self.lenient = lenient
        return value

    cdef Layout get_layout(self, unsigned char tag):
        cdef uint64_t number = self.number()
        cdef Layout layout
        if self.layouts is None:
            self.layouts = []
        if number:
            layout = self.layouts[number - 1]
        else:
            if self.byte() != tags.BYTES:
                raise Malformed("a class has no label")
            label = self.get_tagged(tags.BYTES, UNSHARED)
            if self.classes is None and not self.lenient:
                raise Malformed("a label holds a class")
            find = layout_of if len(label) <= MAX_CACHED_LABEL else layout_of.__wrapped__
            layout = find(tag, label, self.classes)
            self.layouts.append(layout)
        if (tag == tags.RECORD) != (layout.names is not None):
            raise Malformed("a label is of the wrong kind")
        if layout.cls is None and not self.lenient:
            if tag == tags.CONVERTED:  # which goes by the process, and not by the version
                raise Unavailable(f"this process has not registered the type {layout.name!r:.80}")
            raise Incompatible(f"there is no class {layout.name!r:.80}")
        return layout

    # Bytes

    cdef const char* take(self, uint64_t size) except NULL:
        if size > <uint64_t>(len(self.data) - self.at):
            raise Malformed("the data ends too soon")
        self.at += size
        return <const char*>self.data + self.at - size

    cdef int byte(self) except -1:
        return <unsigned char>self.take(1)[0]

    cdef uint64_t number(self) except? 0:
        cdef uint64_t value = 0, part
        cdef int shift
        for shift in range(0, 64, 7):
            part = self.byte()
            value |= (part & 0x7F) << shift
            if part < 0x80:
                return value
        raise Malformed("a number is too long")

    cdef bint skip(self, unsigned char tag) noexcept:
        if self.at == len(self.data) or <unsigned char>(<const char*>self.data)[self.at] != tag:
            return False
        self.at += 1
        return True

    cdef bint skip_bytes(self, bytes expected) noexcept:
        cdef Py_ssize_t size = len(expected)
        if size > len(self.data) - self.at:
            return False
        if memcmp(<const char*>self.data + self.at, <const char*>expected, size):
            return False
        self.at += size
        return True


def store_pairs(mapping, list pairs):
    for key, item in pairs:
        mapping[key] = item
