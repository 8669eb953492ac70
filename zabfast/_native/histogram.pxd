cimport cython
from libc.stdint cimport uint64_t


cdef enum:
    BUCKETS = 26


@cython.final
cdef class Histogram:
    cdef uint64_t[BUCKETS] buckets
    cdef readonly uint64_t total

    cpdef observe(self, uint64_t value)
    cdef void add(self, uint64_t value) noexcept nogil
