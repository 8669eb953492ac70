cimport cython
from libc.stdint cimport uint64_t
from posix.uio cimport iovec


@cython.final
cdef class Doorbell:
    cdef readonly int fd
    cdef int button  # the descriptor that `ring` writes to

    cdef void ring(self) noexcept nogil


cdef uint64_t microseconds() noexcept nogil
cdef uint64_t coarse_microseconds() noexcept nogil
cdef ssize_t write_at(int fd, const iovec* parts, int count, size_t offset) noexcept nogil
cdef bint is_deleted(int fd) noexcept nogil
cdef int sync_data(int fd) noexcept nogil
cdef void evict_from(int fd, size_t offset) noexcept nogil
cdef int uring_setup(unsigned int entries, void* params) noexcept
cdef int uring_register(int fd, unsigned int what, void* argument) noexcept
cdef int uring_enter(int fd, unsigned int submissions, unsigned int flags) noexcept
