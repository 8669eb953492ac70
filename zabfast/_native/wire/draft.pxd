cimport cython
from libc.stdint cimport uint32_t


@cython.final
cdef class Draft:
    cdef bytearray buffer
    cdef bytearray ends
    cdef size_t payload
    cdef size_t count
    cdef uint32_t stride

    cdef int add(self, const char* rows, size_t stride, size_t count) except -1
    cdef int add_ends(self, size_t start, size_t stride, size_t count) except -1
