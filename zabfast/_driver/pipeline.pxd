cimport cython

from zabfast._driver.applier cimport Applier
from zabfast._driver.barriers cimport Barriers
from zabfast._driver.events cimport Events
from zabfast._driver.waiting cimport Signal
from zabfast._native.wire.zxid cimport zxid_t
from zabfast._protocol.history cimport History
from zabfast._storage.store cimport Store


@cython.final
cdef class Pipeline:
    cdef readonly object view
    cdef Events _events
    cdef Store _store
    cdef History _history
    cdef Applier _applier
    cdef Barriers _barriers
    cdef Signal _progress
    cdef object _scheduler, _peer, _on_view
    cdef bint _waits_for_disk, _resuming

    @cython.locals(store=Store, applied=zxid_t, through=zxid_t)
    cpdef follow_up(self)

    @cython.locals(applied=zxid_t)
    cdef _report_durable(self)

    @cython.locals(store=Store)
    cdef _apply(self, zxid_t applied, zxid_t through)
