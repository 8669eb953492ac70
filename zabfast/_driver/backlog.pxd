cimport cython
from libc.stdint cimport uint32_t, uint64_t

from zabfast._driver.scheduler cimport Alarm
from zabfast._native.callers.calls cimport Calls
from zabfast._native.callers.gate cimport Gate, Intake
from zabfast._native.histogram cimport Histogram
from zabfast._native.wire.draft cimport Draft
from zabfast._native.wire.frame cimport Frame


@cython.final
cdef class _Parcel:
    cdef readonly Draft draft
    cdef readonly Calls calls
    cdef public Frame frame
    cdef readonly size_t cost
    cdef readonly uint32_t kind
    cdef public double sent_at


@cython.final
cdef class Backlog:
    cdef readonly object propose, propose_many, has_room, session
    cdef readonly Histogram latency
    cdef public Py_ssize_t most_calls
    cdef Gate _gate
    cdef Intake _intake
    cdef Alarm _alarm
    cdef object _open_session, _clock, _diagnose, _is_busy, _call_soon, _submit, _unsent, _sent
    cdef uint32_t _origin
    cdef uint64_t _sequence
    cdef Py_ssize_t _sent_calls, _callers
    cdef bint _opening, _holding, _must_resend, _is_sending

    @cython.locals(sent=_Parcel)
    cpdef Calls calls_of(self, Frame frame)

    @cython.locals(sent=_Parcel)
    cpdef release(self)

    cpdef _flush(self)

    cdef _queue_draft(self)
    cdef _queue(self, _Parcel unsent)
    cdef _send_for_caller(self)
    cpdef _send(self)

    @cython.locals(sent=_Parcel)
    cdef _send_in_order(self)

    cdef _offer(self, Frame frame)
