cimport cython
from libc.stdint cimport uint64_t
from posix.uio cimport iovec

from zabfast._native.wire.frame cimport Envelope
from zabfast._native.histogram cimport Histogram


@cython.final
cdef class Appender:
    cdef public bint is_frugal  # lay no zeros ahead: the volume's last room is kept for a trim
    cdef readonly object file
    cdef readonly Histogram sync_microseconds
    cdef int fd
    cdef uint64_t salt
    cdef size_t offset, extent, noted_extent

    cdef int append(self, Envelope** frames, size_t count) except -1 nogil
    cdef int note_extent(self) except -1 nogil
    cdef int write(self, iovec* parts, int count, size_t offset) except -1 nogil
    cdef int sync(self) except -1 nogil
    cdef int check_kept(self) except -1 nogil
    cdef int fail(self, int code) except -1 with gil
