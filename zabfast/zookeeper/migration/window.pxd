cimport cython
from libc.stdint cimport int64_t, uint32_t

from zabfast.zookeeper.wire.jute cimport Buffer, Reader, Span


@cython.final
cdef class Window:
    cdef readonly str name
    cdef object chunks
    cdef Buffer buffer
    cdef Py_ssize_t used
    cdef int64_t discarded
    cdef uint32_t discarded_checksum

    cdef Reader unread(self) noexcept
    cdef int64_t offset(self) noexcept
    cdef uint32_t checksum(self) except? 0
    cdef bint took(self, const Reader* source) except -1
    cdef bint widen(self) except -1
    cdef bint ends_in_zeros(self) except -1
    cdef int check_header(self, bytes magic) except -1
    cdef object damage(self, int64_t offset, str what)


cdef object view(Span source)
