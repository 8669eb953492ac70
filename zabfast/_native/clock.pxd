from libc.stdint cimport uint64_t
from posix.time cimport CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, clock_gettime, timespec
from posix.types cimport clockid_t


cdef inline uint64_t read_clock(clockid_t clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1000000 + now.tv_nsec // 1000


cdef inline uint64_t microseconds() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC)


cdef inline uint64_t coarse_microseconds() noexcept nogil:
    """Up to 10 ms behind, and much cheaper."""
    return read_clock(CLOCK_MONOTONIC_COARSE)
