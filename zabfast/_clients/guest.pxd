cimport cython

from zabfast._native.wire.frame cimport Frame


@cython.final
cdef class Tables:
    cdef readonly object hosts, attend, why_not_open
    cdef public dict sessions, openings, keepalives, clogged, stalled
    cdef readonly Py_ssize_t held, most_held
    cdef public bint lacks_room


@cython.final
cdef class Guest:
    cdef readonly object link
    cdef public bint queued
    cdef Tables _tables
    cdef object _replica, _lookups, _session, _opening, _resuming, _event, _fault
    cdef dict _costs
    cdef Py_ssize_t _entry_cost, _held
    cdef bint _paused

    cpdef send(self, message)

    @cython.locals(unread=Py_ssize_t)
    cdef _write(self, packet)

    cpdef bint work(self) except -1
    cdef _pause(self)
    cdef bint _must_wait(self) except -1

    @cython.locals(cost=Py_ssize_t)
    cdef _on_frame(self, Frame frame)

    @cython.locals(parts=list)
    cdef _only_part(self, Frame frame)

    @cython.locals(earlier=Guest)
    cdef _use_session(self, session)

    cpdef on_result(self, result)
    cdef _hold(self, Py_ssize_t cost)
