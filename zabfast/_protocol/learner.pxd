cimport cython
from libc.stdint cimport uint32_t

from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.mark cimport Mark
from zabfast._native.wire.zxid cimport zxid_t
from zabfast._protocol.history cimport History


@cython.final
cdef class Learner:
    cdef object _log, _links, _leader
    cdef History _history
    cdef uint32_t _epoch
    cdef zxid_t _last, _acked, _leaders_durable

    cpdef on_frame(self, sender, Frame frame)
    cpdef on_mark(self, sender, Mark mark)

    @cython.locals(durable=zxid_t)
    cpdef on_durable(self)

    @cython.locals(shared=zxid_t)
    cdef _commit_early(self)
