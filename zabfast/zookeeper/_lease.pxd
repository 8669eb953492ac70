from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper._channel cimport Channel
from zabfast.zookeeper._outbox cimport Outbox


cdef class Leaseholder(Channel):
    cdef Outbox outbox
    cdef readonly int32_t timeout
    cdef int64_t claim
    cdef bint heard
    cdef double touching

    cdef int hear(self) except -1
    cdef int _touch(self) except -1
