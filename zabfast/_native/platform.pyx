"""Every call that the engine makes which is Linux's own."""

cimport cython
from posix.time cimport CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, clock_gettime, timespec
from posix.uio cimport pwritev
from posix.unistd cimport fdatasync, read, write

import os


@cython.final
cdef class Doorbell:
    """Lets a thread wake an event loop without the GIL: `fd` is readable from `ring` to `clear`."""

    def __cinit__(self):
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def clear(self):
        cdef uint64_t rings
        read(self.fd, &rings, sizeof(rings))

    def close(self):
        os.close(self.fd)

    cdef void ring(self) noexcept nogil:
        cdef uint64_t one = 1
        write(self.fd, &one, sizeof(one))


def sync_file(fd):
    os.fdatasync(fd)


def evict(fd):
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


cdef int sync_data(int fd) noexcept nogil:
    return fdatasync(fd)


cdef ssize_t write_at(int fd, const iovec* parts, int count, size_t offset) noexcept nogil:
    return pwritev(fd, parts, count, offset)


cdef uint64_t microseconds() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC)


cdef uint64_t coarse_microseconds() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC_COARSE)  # up to 10 ms behind, and much cheaper


cdef inline uint64_t read_clock(int clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1000000 + now.tv_nsec // 1000
