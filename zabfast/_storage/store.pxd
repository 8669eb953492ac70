cimport cython

from zabfast._native.broadcast.ring cimport Ring
from zabfast._native.disk.worker cimport Worker
from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.zxid cimport zxid_t


@cython.final
cdef class Store:
    cdef readonly object identity, tail, truncations
    cdef public object durable_identity, applied, request_export
    cdef readonly dict keepers
    cdef readonly zxid_t snapshot_zxid
    cdef readonly size_t segment_bytes
    cdef readonly bint is_hollow
    cdef Worker _journal, _bulk, _reading
    cdef readonly Ring ring
    cdef list _segments, _spares
    cdef object _directory, _random, _state, _listed, _watch, _export
    cdef object _snapshot_bytes, _snapshot_size, _export_size, _tail_at_tick
    cdef size_t _roll_at
    cdef bint _was_whole

    cpdef append(self, Frame frame)
    cpdef flush(self)
    cdef zxid_t _unwanted(self, zxid_t through) except? 0

    @cython.locals(durable=zxid_t)
    cdef _trim_ring(self)
