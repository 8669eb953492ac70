"""While a command runs, the sets and defaultdicts that it makes are of the steady kinds.

A command can make a set in a dozen ways, from a comprehension to a dataclass's factory, and keep it
anywhere. All of them end in the type's allocator, so that is the one place to step in. Nothing is
replaced until a class needs it, and other threads and other code get the ordinary types.

Newer Pythons may not go through the allocator's slot. From 3.13 they report each new object to a
tracer instead, and there the object's type is changed. So a steady type adds nothing to the layout.
"""

cimport cython
from cpython.object cimport PyObject

import importlib._bootstrap


cdef extern from "Python.h":
    """
    static _Thread_local int wanted_kinds;

    #define HAS_TRACER (PY_VERSION_HEX >= 0x030D0000)
    #if HAS_TRACER
    #define get_tracer(data) ((void*)PyRefTracer_GetTracer(data))
    #define set_tracer(tracer, data) PyRefTracer_SetTracer((PyRefTracer)(tracer), data)
    #else
    #define get_tracer(data) NULL
    #define set_tracer(tracer, data) (void)(tracer)
    #define PyRefTracer_CREATE 0
    #endif
    """
    int wanted_kinds
    bint HAS_TRACER
    int PyRefTracer_CREATE
    void* get_tracer(void** data)
    void set_tracer(void* tracer, void* data)
    void Py_SET_TYPE(PyObject*, PyTypeObject*)
    void Py_IncRef(PyObject*)
    ctypedef struct PyTypeObject:
        PyObject* (*tp_alloc)(PyTypeObject*, Py_ssize_t) noexcept
    bint PyType_IsSubtype(PyTypeObject*, PyTypeObject*)
    PyObject* PyEval_GetGlobals()


cdef enum:
    MAX_STAND_INS = 3

cdef struct StandIn:
    PyTypeObject* ordinary
    PyTypeObject* steady
    PyObject* (*allocate)(PyTypeObject*, Py_ssize_t) noexcept  # the ordinary type's own
    int kind

ctypedef int (*Tracer)(PyObject*, int, void*) noexcept

cdef int installed_count = 0, threads_in_scope = 0
cdef void* outer_tracer = NULL  # such as tracemalloc's
cdef void* outer_data = NULL
cdef StandIn[MAX_STAND_INS] stand_ins
cdef list installed = []  # which keeps the types alive
# An import may compile constants for a .pyc file, which takes only the ordinary frozenset.
cdef dict IMPORT_SYSTEM = vars(importlib._bootstrap)


cdef PyTypeObject* stand_in_for(PyTypeObject* cls) noexcept:
    cdef int index
    for index in range(installed_count):
        if stand_ins[index].ordinary == cls and stand_ins[index].kind & wanted_kinds:
            if PyEval_GetGlobals() != <PyObject*>IMPORT_SYSTEM:
                return stand_ins[index].steady
    return cls


cdef PyObject* allocate(PyTypeObject* cls, Py_ssize_t items) noexcept:
    cdef StandIn* entry = stand_ins
    while not PyType_IsSubtype(cls, entry.ordinary):  # an extension's subclass inherits this slot
        entry += 1
    return entry.allocate(stand_in_for(cls), items)


cdef int on_reference_event(PyObject* value, int event, void* data) noexcept:
    cdef PyTypeObject* cls = <PyTypeObject*>value.ob_type
    if event == PyRefTracer_CREATE and stand_in_for(cls) != cls:
        cls = stand_in_for(cls)
        Py_IncRef(<PyObject*>cls)  # each instance of a class holds a reference to it
        Py_SET_TYPE(value, cls)
    return (<Tracer>outer_tracer)(value, event, outer_data) if outer_tracer else 0


def install(type steady not None, int kind):
    """From now on `steady` is made in place of its base, inside each scope that has `kind`."""
    global installed_count
    if steady in installed:
        return
    cdef PyTypeObject* ordinary = <PyTypeObject*>steady.__base__
    if len(installed) == MAX_STAND_INS:
        raise ValueError("too many stand-ins")
    stand_ins[len(installed)] = StandIn(ordinary, <PyTypeObject*>steady, ordinary.tp_alloc, kind)
    installed.append(steady)
    installed_count += 1
    if not HAS_TRACER:
        ordinary.tp_alloc = allocate


cdef int enter(int kinds) noexcept:
    global wanted_kinds, threads_in_scope, outer_tracer
    cdef int outer = wanted_kinds
    wanted_kinds = kinds
    if HAS_TRACER and kinds and not outer:
        threads_in_scope += 1
        if threads_in_scope == 1:
            outer_tracer = get_tracer(&outer_data)
            set_tracer(<void*>on_reference_event, NULL)
    elif HAS_TRACER and outer and not kinds:
        threads_in_scope -= 1
        if threads_in_scope == 0:
            set_tracer(outer_tracer, outer_data)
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
