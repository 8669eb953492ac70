cimport cython
from libc.stdint cimport uint64_t

from zabfast._native.histogram cimport Histogram
from zabfast._native.platform cimport BLOCK_BYTES, HUGE_PAGE_BYTES
from zabfast._native.wire.frame cimport Envelope


cdef enum:
    DIRECT_BYTES = HUGE_PAGE_BYTES - BLOCK_BYTES  # the most that is sure to fit one write


@cython.final
cdef class Appender:
    cdef public bint is_frugal  # lay no zeros ahead: the volume's last room is kept for a trim
    cdef readonly object file
    cdef readonly object direct  # the same file for direct writes, or None
    cdef readonly Histogram sync_microseconds
    cdef int fd, direct_fd
    cdef uint64_t salt, began
    cdef size_t offset, extent, noted_extent
    cdef char* blocks  # between groups, it begins with the file's last block as far as `offset`
    cdef size_t start, end  # the part of the file that is staged there
    cdef bint submitted

    cdef int append(self, Envelope** frames, size_t count) except -1 nogil
    cdef bint submit(self, uring, list frames, size_t size) except -1
    cdef bint complete(self, ssize_t outcome) except -1
    cdef void begin(self) noexcept nogil
    cdef int stage_record(self, const Envelope* frame) except -1 nogil
    cdef int stage(self, const char* data, size_t size) except -1 nogil
    cdef size_t pad(self) noexcept nogil
    cdef int write_staged(self) except -1 nogil
    cdef int give_up_direct(self) except -1 with gil
    cdef size_t extent_after(self, size_t size) noexcept nogil
    cdef int finish(self) except -1 nogil
    cdef int note_extent(self) except -1 nogil
    cdef int write(self, const char* data, size_t size, size_t offset) except -1 nogil
    cdef int sync(self) except -1 nogil
    cdef int fail(self, int code) except -1 with gil
