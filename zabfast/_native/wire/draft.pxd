cimport cython
from libc.stdint cimport uint32_t, uint64_t

from zabfast._native.wire.frame cimport Frame


@cython.final
cdef class Draft:
    cdef bytearray buffer
    cdef bytearray ends
    cdef size_t payload
    cdef size_t count
    cdef uint32_t stride

    cpdef Frame seal(self, uint32_t kind, uint32_t origin, uint64_t session, uint64_t sequence)
    cdef int add(self, const char* rows, size_t stride, size_t count) except -1
    cdef void cut_to(self, size_t count) noexcept
    cdef int add_ends(self, size_t start, size_t stride, size_t count) except -1
