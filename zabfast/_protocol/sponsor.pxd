cimport cython

from zabfast._native.wire.frame cimport Frame
from zabfast._protocol.broadcast cimport Broadcast


@cython.final
cdef class Sponsor:
    cdef object _log, _driver, _vet, _after_commit
    cdef Broadcast _broadcast
    cdef list _gathered
    cdef dict _sequences, _heard
    cdef size_t _uncommitted, _gathered_bytes
    cdef double _began

    @cython.locals(parts=list, size=size_t)
    cpdef on_frame(self, Frame frame)

    cdef _log_roll(self, roll)

    @cython.locals(frames=list)
    cdef _flush(self)
