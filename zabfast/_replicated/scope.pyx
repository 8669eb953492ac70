"""While a command runs, the sets and defaultdicts that it makes are of the steady kinds.

A command can make a set in a dozen ways, from a comprehension to a dataclass's factory, and keep it
anywhere. All of them end in the type's allocator, so that is the one place to step in. Nothing is
replaced until a class needs it, and other threads and other code get the ordinary types.
"""

cimport cython
from cpython.object cimport PyObject

import importlib._bootstrap


cdef extern from "Python.h":
    """
    static _Thread_local int wanted_kinds;
    """
    int wanted_kinds
    ctypedef struct PyTypeObject:
        PyObject* (*tp_alloc)(PyTypeObject*, Py_ssize_t) noexcept
    PyObject* generic_alloc "PyType_GenericAlloc" (PyTypeObject*, Py_ssize_t)
    PyObject* PyEval_GetGlobals()


cdef enum:
    MAX_STAND_INS = 3

cdef struct StandIn:
    PyTypeObject* ordinary
    PyTypeObject* steady
    int kind

cdef StandIn[MAX_STAND_INS] stand_ins
cdef list installed = []  # which keeps the types alive
# An import may compile constants for a .pyc file, which takes only the ordinary frozenset.
cdef dict IMPORT_SYSTEM = vars(importlib._bootstrap)


cdef PyObject* allocate(PyTypeObject* cls, Py_ssize_t items) noexcept:
    cdef int index
    if wanted_kinds and PyEval_GetGlobals() != <PyObject*>IMPORT_SYSTEM:
        for index in range(MAX_STAND_INS):
            if stand_ins[index].ordinary == cls and stand_ins[index].kind & wanted_kinds:
                return generic_alloc(stand_ins[index].steady, items)
    return generic_alloc(cls, items)


def install(type steady not None, int kind):
    """From now on `steady` is made in place of its base, inside each scope that has `kind`."""
    if steady in installed:
        return
    cdef PyTypeObject* ordinary = <PyTypeObject*>steady.__base__
    if ordinary.tp_alloc != generic_alloc or len(installed) == MAX_STAND_INS:
        raise TypeError(f"this Python cannot replicate a {steady.__base__.__name__}")
    stand_ins[len(installed)] = StandIn(ordinary, <PyTypeObject*>steady, kind)
    installed.append(steady)
    ordinary.tp_alloc = allocate


cdef int enter(int kinds) noexcept:
    global wanted_kinds
    outer, wanted_kinds = wanted_kinds, kinds
    return outer


cdef void leave(int outer) noexcept:
    enter(outer)


def in_scope():
    return wanted_kinds != 0


@cython.final
cdef class Scope:
    cdef int kinds, outer

    def __init__(self, int kinds):
        self.kinds = kinds

    def __enter__(self):
        self.outer = enter(self.kinds)

    def __exit__(self, *exception):
        leave(self.outer)
