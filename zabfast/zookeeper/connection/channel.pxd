cimport cython
from libc.stdint cimport int64_t
from posix.time cimport clock_gettime, clockid_t, timespec

from zabfast.zookeeper.wire.jute cimport Buffer


cdef extern from "<time.h>":
    """
    #ifndef CLOCK_BOOTTIME  /* macOS, whose monotonic clock runs on through sleep */
    #define CLOCK_BOOTTIME CLOCK_MONOTONIC
    #endif
    """
    const clockid_t CLOCK_BOOTTIME

cdef enum:
    CONGESTED_BYTES = 256 * 1024


cdef inline double now() noexcept:
    """Seconds on a clock that runs while the machine is suspended, as other servers' clocks do."""
    cdef timespec time
    clock_gettime(CLOCK_BOOTTIME, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


@cython.final
cdef class Traffic:
    cdef public int64_t bytes_received
    cdef public int64_t received
    cdef public int64_t sent
    cdef public int64_t timed
    cdef public double total_latency
    cdef public double min_latency
    cdef public double max_latency

    cdef void time(self, double latency) noexcept


@cython.final
cdef class Channel:
    cdef object transport
    cdef Buffer out
    cdef Py_ssize_t event_bytes
    cdef Py_ssize_t held_bytes
    cdef object complain
    cdef double send_until
    cdef double deadline
    cdef bint blocked
    cdef bint closing
    cdef bint paused

    cdef void be_patient(self) noexcept
    cdef bint is_congested(self) noexcept
    cdef int set_paused(self, bint paused) except -1
    cdef bint send_pieces(self, pieces, double until) except -1
    cdef int finish(self) except -1
    cpdef flush(self)
    cdef int drop(self) except -1
