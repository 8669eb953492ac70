cimport cython

from zabfast._driver.scheduler cimport Alarm
from zabfast._native.callers.gate cimport Gate


@cython.final
cdef class Barriers:
    cdef readonly object wait, shut
    cdef Gate _gate
    cdef Alarm _alarm
    cdef object _clock, _applied, _diagnose, _submit, _number, _passed
    cdef list _gathered, _asked

    cpdef on_applied(self)
