cimport cython
from libc.stdint cimport int64_t
from posix.time cimport clock_gettime, clockid_t, timespec

from zabfast.zookeeper._client cimport Client
from zabfast.zookeeper._wire cimport Buffer


cdef extern from "<time.h>":
    const clockid_t CLOCK_BOOTTIME


cdef inline double now() noexcept:
    """Seconds on a clock that runs while the machine is suspended, as other servers' clocks do."""
    cdef timespec time
    clock_gettime(CLOCK_BOOTTIME, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


@cython.final
cdef class Traffic:
    cdef readonly int64_t received
    cdef readonly int64_t sent
    cdef readonly int64_t timed
    cdef readonly double total_latency
    cdef readonly double min_latency
    cdef readonly double max_latency

    cdef void time(self, double latency) noexcept


cdef class Channel(Client):
    cdef object transport
    cdef object loop
    cdef Buffer out
    cdef Py_ssize_t event_bytes
    cdef double lease
    cdef double deadline
    cdef bint blocked
    cdef bint closing
    cdef readonly bint paused

    cdef bint is_congested(self) noexcept
    cdef int set_paused(self, bint paused) except -1
    cdef int finish(self) except -1
    cpdef flush(self)
