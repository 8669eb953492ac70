cimport cython

from zabfast._driver.backlog cimport Backlog
from zabfast._native.histogram cimport Histogram
from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.zxid cimport zxid_t
from zabfast._storage.store cimport Store


@cython.final
cdef class Applier:
    cdef public object on_engine_entry, on_restored
    cdef readonly Histogram batch_entries
    cdef readonly size_t restored
    cdef readonly bint reading
    cdef Store _store
    cdef Backlog _backlog
    cdef list _frames
    cdef object _machine, _session, _snapshotter, _clients, _reader
    cdef object _clock, _trace, _pulse

    @cython.locals(store=Store, frame=Frame)
    cpdef zxid_t run(self, zxid_t applied, zxid_t through) except? 0

    cdef _apply(self, Frame frame)
