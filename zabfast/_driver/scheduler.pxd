cimport cython


@cython.final
cdef class Alarm:
    cdef object _scheduler, _expire, _timer
    cdef double _deadline

    cpdef watch(self, double deadline)
