from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.sessions.state cimport Verdict
from zabfast.zookeeper.wire.codes cimport Event
from zabfast.zookeeper.wire.jute cimport Span


cdef class Client:
    cdef bytes credentials
    cdef readonly int64_t session
    cdef readonly int64_t requests
    cdef readonly int64_t replies
    cdef readonly tuple peer
    cdef readonly int32_t timeout
    cdef readonly bint paused
    cdef readonly bint is_secure
    cdef public int64_t uncounted
    cdef bint has_watched

    cdef int handshake_applied(self, Verdict verdict, int64_t session, int64_t claim) except -1
    cdef int write_applied(self, int outcome, Span body) except -1
    cdef int watch_fired(self, Event event, Span path) except -1
    cdef int reply_released(self, bytes reply) except -1
    cdef int touch_applied(self) except -1
    cdef int batch_applied(self) except -1
