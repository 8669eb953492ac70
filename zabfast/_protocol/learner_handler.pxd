cimport cython

from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.mark cimport Mark
from zabfast._native.wire.zxid cimport zxid_t
from zabfast._protocol.history cimport History


@cython.final
cdef class LearnerHandler:
    cdef readonly object id, info
    cdef public object phase, promise
    cdef readonly bint is_voter, counts
    cdef readonly zxid_t sent, acked, told
    cdef public zxid_t awaited
    cdef object _log, _links, _heard, _trace, _reader, _unacked
    cdef History _history
    cdef zxid_t _told_durable, _sync_end
    cdef Py_ssize_t _unacked_bytes, _unacked_chunks
    cdef bint _reading, _snapshot_ended

    cpdef offer(self, Frame frame)
    cpdef feed(self)
    cpdef on_mark(self, Mark mark)
    cpdef on_ack(self, zxid_t zxid)
    cpdef tell(self, zxid_t committed)
    cpdef zxid_t tell_durable(self, zxid_t durable) except? 0
    cdef _send_frame(self, Frame frame)
