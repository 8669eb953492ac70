cimport cython


@cython.final
cdef class Events:
    cdef list _unlogged
    cdef public object follow_up, reap
    cdef readonly object reply, trace, monotonic
    cdef public bint stopped
    cdef readonly bint is_handling
    cdef object _config, _scheduler, _wall, _random, _halt, _call_soon, _ticker
    cdef double _tick_seconds, _pulsed

    cpdef guard(self, step, argument)
