"""While a command runs, the sets and defaultdicts that it makes are of the steady kinds.

A command can make a set in a dozen ways, from a comprehension to a dataclass's factory, and keep it
anywhere. All of them end in the type's allocator, so that is the one place to step in. Nothing is
replaced until a class needs it, and other threads and other code get the ordinary types.

Newer Pythons may not go through the allocator's slot. From 3.13 they report each new object to a
tracer instead, and there the object's type is changed. So a steady type adds nothing to the layout.

In 3.14, SET_ADD, the instruction that fills a comprehension, may refuse a subclass. So a set goes
back to the ordinary type for just that instruction, between two events of `sys.monitoring`.
"""

cimport cython
from cpython.object cimport PyObject

import importlib._bootstrap
import opcode
import sys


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

    #define HAS_STRICT_ADD (PY_VERSION_HEX >> 16 == 0x030E)
    #if HAS_STRICT_ADD
    #define Py_BUILD_CORE 1
    #include "internal/pycore_interpframe_structs.h"
    #undef Py_BUILD_CORE
    #define stack_item(depth) /* less the tag in its low bits */ \\
        ((PyObject*)(PyThreadState_Get()->current_frame->stackpointer[-(depth)].bits >> 2 << 2))
    #else
    #define stack_item(depth) ((PyObject*)NULL)
    #endif
    """
    int wanted_kinds
    bint HAS_TRACER, HAS_STRICT_ADD
    PyObject* stack_item(int depth)
    int PyRefTracer_CREATE
    void* get_tracer(void** data)
    void set_tracer(void* tracer, void* data)
    void Py_SET_TYPE(PyObject*, PyTypeObject*)
    void Py_IncRef(PyObject*)
    void Py_DecRef(PyObject*)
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
cdef int SET_ADD = opcode.opmap["SET_ADD"]
# Its callbacks run even while the interpreter ends, and has cleared this module's Python names.
cdef object monitoring = getattr(sys, "monitoring", None), tool = None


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


cdef void make_steady(PyObject* value) noexcept:
    cdef PyTypeObject* cls = stand_in_for(<PyTypeObject*>value.ob_type)
    if cls != <PyTypeObject*>value.ob_type:
        Py_IncRef(<PyObject*>cls)  # each instance of a class holds a reference to it
        Py_SET_TYPE(value, cls)


cdef void make_ordinary(PyObject* value) noexcept:
    cdef int index
    for index in range(installed_count):
        if stand_ins[index].steady == <PyTypeObject*>value.ob_type:
            Py_SET_TYPE(value, stand_ins[index].ordinary)
            Py_DecRef(<PyObject*>stand_ins[index].steady)


cdef int on_reference_event(PyObject* value, int event, void* data) noexcept:
    if event == PyRefTracer_CREATE:
        make_steady(value)
    return (<Tracer>outer_tracer)(value, event, outer_data) if outer_tracer else 0


cdef watch_set_adds():
    global tool
    events = monitoring.events
    for id in 3, 4:  # the others are for debuggers, profilers and the like
        if tool is None and monitoring.get_tool(id) is None:
            monitoring.use_tool_id(tool := id, "zabfast")
            monitoring.register_callback(id, events.PY_START, _on_code_entered)
            monitoring.register_callback(id, events.PY_RESUME, _on_code_entered)
            monitoring.register_callback(id, events.INSTRUCTION, _on_instruction)
            monitoring.set_events(id, events.PY_START | events.PY_RESUME)


def _on_code_entered(code, offset):
    """Only code that has a SET_ADD, and that a scope has run, gets an event for each."""
    if SET_ADD in code.co_code[::2]:
        if not wanted_kinds:
            return None
        monitoring.set_local_events(tool, code, monitoring.events.INSTRUCTION)
    return monitoring.DISABLE


def _on_instruction(code, Py_ssize_t offset):
    """It is about to run. SET_ADD's argument is how deep the set lies, under the new item."""
    cdef bytes instructions = code.co_code
    if instructions[offset] == SET_ADD:
        make_ordinary(stack_item(instructions[offset + 1] + 1))
    elif offset and instructions[offset - 2] == SET_ADD:
        make_steady(stack_item(instructions[offset - 1]))
    else:
        return monitoring.DISABLE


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
    elif HAS_STRICT_ADD and steady.__base__ is set:
        watch_set_adds()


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
