cimport cython
from libc.stdint cimport uint32_t, uint64_t


cdef enum:
    CAPACITY = 31


@cython.final
cdef class Quorum:
    cdef uint32_t[CAPACITY] voters
    cdef uint64_t[CAPACITY] marks
    cdef size_t size
    cdef readonly uint64_t reached  # the highest mark that a majority has reached; never falls

    cpdef uint64_t mark(self, uint32_t voter, uint64_t mark) noexcept
