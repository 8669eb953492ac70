cimport cython


@cython.final
cdef class Calls:
    cdef list futures
    cdef list counts  # None for a propose, the number of entries for a propose_many
    cdef list deadlines
    cdef Py_ssize_t started
    cdef size_t entries

    cpdef int add(self, future, count, timeout) except -1
