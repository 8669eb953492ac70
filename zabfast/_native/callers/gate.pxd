cimport cython

from zabfast._native.callers.calls cimport Calls
from zabfast._native.cpython_internals.futures cimport Pending
from zabfast._native.wire.draft cimport Draft


@cython.final
cdef class Gate:
    cdef readonly Calls calls
    cdef public size_t held
    cdef readonly size_t limit
    cdef readonly bint flush_due
    cdef bint wake_due, is_waking
    cdef object scheduler, flush, overflow, stopped
    cdef object answered  # the calls that `_wake` has yet to notify
    cdef object success  # a future that has finished
    cdef double timeout
    cdef size_t thread

    cdef Calls new_calls(self)
    cpdef Calls take_calls(self)
    cdef double admit(self, timeout) except -1
    cdef int flush_soon(self) except -1


@cython.final
cdef class Intake:
    cdef public Py_ssize_t calls_per_frame  # a draft with this many calls is full
    cdef Gate gate
    cdef Draft draft
    cdef object end_draft
    cdef size_t cost  # what the draft's calls have added to `gate.held`

    cpdef tuple take(self)
    cdef void drop_strays(self) noexcept
    cdef double admit(self, size_t size, size_t count, timeout) except -1
    cdef double make_room(self, size_t size, size_t count, timeout) except -1
    cdef enrol(self, Pending call, size_t size, Py_ssize_t count, double seconds)
