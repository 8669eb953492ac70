cimport cython
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.connection.channel cimport Channel
from zabfast.zookeeper.connection.outbox cimport Outbox


@cython.final
cdef class Lease:
    cdef Channel channel
    cdef Outbox outbox
    cdef int64_t session
    cdef int64_t claim
    cdef int32_t timeout
    cdef bint heard
    cdef double touching

    cdef int sweep(self) except -1
    cdef int hear(self) except -1
    cdef int _touch(self) except -1
    cdef int renew(self) except -1
