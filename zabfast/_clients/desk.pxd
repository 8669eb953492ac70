cimport cython

from zabfast._clients.guest cimport Guest, Tables


@cython.final
cdef class Desk:
    cdef object _replica, _machine, _scheduler, _clock, _queue
    cdef readonly Tables _tables
    cdef dict _guests, _renewing
    cdef double _spent, _swept

    cpdef _attend(self, Guest guest)

    @cython.locals(began=double)
    cdef bint _work_for(self, Guest guest) except -1

    @cython.locals(guest=Guest)
    cpdef on_result(self, session, result)
