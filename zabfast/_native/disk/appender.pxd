cimport cython
from libc.stdint cimport uint64_t
from posix.uio cimport iovec

from zabfast._native.disk.record cimport Prefix
from zabfast._native.histogram cimport Histogram
from zabfast._native.wire.frame cimport Envelope


cdef enum:
    DIRECT_BYTES = 384 << 10  # a larger group is not worth the loop's time to copy


@cython.final
cdef class Appender:
    cdef public bint is_frugal  # lay no zeros ahead: the volume's last room is kept for a trim
    cdef readonly object file
    cdef readonly object direct  # the same file for direct writes, or None
    cdef readonly Histogram sync_microseconds
    cdef int fd
    cdef uint64_t salt, began
    cdef size_t offset, extent, noted_extent
    cdef char* blocks  # begins with the file's last block as far as `offset`
    cdef size_t staged  # the bytes of records that follow there, while the kernel writes them

    cdef int append(self, Envelope** frames, size_t count) except -1 nogil
    cdef bint submit(self, uring, list frames, size_t size) except -1
    cdef bint complete(self, ssize_t outcome) except -1
    cdef Prefix prefix_of(self, const Envelope* frame, size_t offset) noexcept nogil
    cdef size_t extent_after(self, size_t size) noexcept nogil
    cdef void remember(self, const void* data, size_t size, size_t offset) noexcept nogil
    cdef int finish(self, size_t end) except -1 nogil
    cdef int note_extent(self) except -1 nogil
    cdef int write(self, iovec* parts, int count, size_t offset) except -1 nogil
    cdef int sync(self) except -1 nogil
    cdef int fail(self, int code) except -1 with gil
