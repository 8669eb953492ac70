cimport cython
from libc.stdint cimport uint32_t

from zabfast._native.wire.frame cimport Envelope
from zabfast._native.wire.zxid cimport zxid_t


cpdef enum:
    ACK = 64  # from a learner: its disk has the log this far
    COMMIT = 65
    DURABLE = 66  # from the leader: its disk has the log this far, and one more makes a quorum


cdef struct Layout:
    Envelope envelope
    zxid_t zxid


@cython.final
@cython.no_gc
cdef class Mark:
    cdef readonly uint32_t kind
    cdef readonly zxid_t zxid


cpdef bytes pack_mark(uint32_t kind, zxid_t zxid)
cdef Mark unpack_mark(const char* packet)
