"""Walks over users' values: copying a result, and comparing state with its decoded image."""

cimport cython
from cpython.object cimport PyObject

from collections import deque
from copy import deepcopy
from datetime import datetime
from typing import get_args, get_origin

from msgspec import Struct


cdef extern from "Python.h":
    # Cython's own recursion has no limit, so a cyclic value would overflow the C stack.
    int Py_EnterRecursiveCall(const char *where) except *
    void Py_LeaveRecursiveCall()


cdef inline bint is_atom(value) noexcept:
    cls = type(value)
    return value is None or cls is int or cls is str or cls is bytes or cls is bool or cls is float


cdef bint all_atoms(values, cls) except -1:
    for value in values:
        if type(value) is not cls or not is_atom(value):
            return False
    return True


cpdef detach(value):
    """A copy of `value` that shares nothing mutable with it."""
    if is_atom(value):
        return value
    Py_EnterRecursiveCall(" while copying a result")
    try:
        return copy_of(value)
    finally:
        Py_LeaveRecursiveCall()


cdef copy_of(value):
    cls = type(value)
    if cls is list:
        return [detach(item) for item in <list>value]
    if cls is tuple:
        return tuple([detach(item) for item in <tuple>value])
    if cls is dict:
        return {key: detach(item) for key, item in (<dict>value).items()}
    if hasattr(cls, "__dataclass_fields__") and not hasattr(cls, "__slots__"):
        copy = cls.__new__(cls)  # ten times as fast as deepcopy, for the commonest record
        copy.__dict__.update(copy_of(value.__dict__))
        return copy
    try:
        return deepcopy(value)
    except TypeError as error:
        raise TypeError(
            f"a {cls.__name__} cannot be copied out of the state: return a list or other plain data"
        ) from error


@cython.final
cdef class Comparison:
    """Finds where values differ from what a snapshot would restore in their place."""

    cdef set seen  # ids of the mutable values that may be met again

    def __cinit__(self):
        self.seen = set()

    def plainly_fits(self, value, annotation):
        """Whether `value` is a flat list or dict of exactly the annotated types.

        Large states are mostly these, and they need not be decoded to be sure of them.
        """
        cls, types = type(value), get_args(annotation)
        if cls is not get_origin(annotation) or not types:
            return False
        if cls is dict:
            fits = all_atoms(value, types[0]) and all_atoms(value.values(), types[1])
        else:
            fits = cls is list and all_atoms(value, types[0])
        return fits and not self.met_before(value)

    def difference(self, value, image):
        """The path to the first difference and what it is, or None."""
        return self.compare(value, image)

    cdef str compare(self, value, image):
        if type(value) is type(image) and is_atom(value):
            return None  # MessagePack keeps these exactly
        if type(value) is not type(image):
            if type(value) is int and type(image) is float and value == image:
                return None  # as in `total: float = 0`
            return f" is a {type(value).__name__} but would come back as a {type(image).__name__}"
        if type(value).__hash__ is None and self.met_before(value):
            return " is also held elsewhere in the state, and would come back as a separate copy"
        Py_EnterRecursiveCall(" while checking a snapshot")
        try:
            return self.compare_parts(value, image)
        finally:
            Py_LeaveRecursiveCall()

    cdef bint met_before(self, value) except -1:
        identity = <size_t><PyObject *>value
        if identity in self.seen:
            return True
        self.seen.add(identity)
        return False

    cdef str compare_parts(self, value, image):
        cls = type(value)
        if isinstance(value, dict):
            return self.compare_mappings(value, image)
        if isinstance(value, (list, tuple, deque)):
            for index, (item, other) in enumerate(zip(value, image)):
                if (found := self.compare(item, other)) is not None:
                    return f"[{index}]{found}"
            return None
        if isinstance(value, Struct):
            return self.compare_records(value, image, cls.__struct_fields__)
        if hasattr(cls, "__dataclass_fields__"):
            names = getattr(value, "__dict__", None) or cls.__dataclass_fields__
            return self.compare_records(value, image, names)
        same = value == image or value != value  # a Decimal can be NaN
        if same and (not isinstance(value, datetime) or value.utcoffset() == image.utcoffset()):
            return None
        return f" is {value!r:.80} but would come back as {image!r:.80}"

    cdef str compare_mappings(self, value, image):
        if len(value) != len(image):
            return f" has {len(value)} keys but would come back with {len(image)}"
        for (key, item), (other_key, other) in zip(value.items(), image.items()):
            if (found := self.compare(key, other_key)) is not None:
                return f" has a key, {key!r:.80}, that{found}"
            if (found := self.compare(item, other)) is not None:
                return f"[{key!r:.80}]{found}"
        return None

    cdef str compare_records(self, value, image, names):
        for name in names:
            if not hasattr(image, name):
                return f".{name} has no annotation and would be lost"
            if (found := self.compare(getattr(value, name), getattr(image, name))) is not None:
                return f".{name}{found}"
        return None
