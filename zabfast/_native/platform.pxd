cimport cython
from libc.stdint cimport uint64_t


cdef enum:
    BLOCK_BYTES = 1 << 12
    HUGE_PAGE_BYTES = 2 << 20


cdef inline size_t whole_blocks(size_t size) noexcept nogil:
    return (size + BLOCK_BYTES - 1) & ~<size_t>(BLOCK_BYTES - 1)


@cython.final
cdef class Doorbell:
    cdef readonly int fd
    cdef int button  # the descriptor that `ring` writes to

    cdef void ring(self) noexcept nogil


cdef uint64_t microseconds() noexcept nogil
cdef uint64_t coarse_microseconds() noexcept nogil
cdef char* map_huge_page() except NULL
cdef void unmap_huge_page(char* page) noexcept
cdef bint is_deleted(int fd) noexcept nogil
cdef int sync_data(int fd) noexcept nogil
cdef void evict_from(int fd, size_t offset) noexcept nogil
cdef int uring_setup(unsigned int entries, void* params) noexcept
cdef int uring_register(int fd, unsigned int what, void* argument) noexcept
cdef int uring_enter(int fd, unsigned int submissions, unsigned int flags) noexcept
