cimport cython

from zabfast._native.cpython_internals.futures cimport Pending


@cython.final
cdef class Calls:
    cdef object loop, get_loop, on_answers
    cdef list waiting, answered
    cdef Py_ssize_t started  # how many of `waiting` have their timeouts running
    cdef size_t entries

    cpdef double start_clocks(self, double now) noexcept
    cdef int notify(self, success) except -1
    cdef int enrol(self, Pending call, Py_ssize_t count, double timeout) except -1
    cdef int finish(self) except -1
