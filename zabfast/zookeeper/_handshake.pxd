cimport cython
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper._state cimport State
from zabfast.zookeeper._wire cimport Buffer, Span


@cython.final
cdef class Handshake:
    cdef int64_t seen
    cdef int64_t session
    cdef int32_t timeout
    cdef bytes password
    cdef bint has_flag
    cdef bint accepts_read_only

    cdef bint parse(self, Span frame, int32_t least, int32_t most) except -1
    cdef bytes entry(self, int64_t ticket, State state)
    cdef int64_t read_only_session(self, State state) except? -1
    cdef int answer(self, Buffer out, int64_t session, bint read_only) except -1
