cimport cython
from libc.stdint cimport uint32_t

from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.zxid cimport zxid_t


@cython.final
cdef class ClientWork:
    cdef public object front
    cdef object _hosted, _leases, _pulse, _schema, _keeper

    @cython.locals(parts=list, outcomes=list, results=list, start=uint32_t, last=zxid_t)
    cpdef apply(self, Frame frame, sessions)
