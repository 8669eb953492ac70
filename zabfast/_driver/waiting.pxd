cimport cython


@cython.final
cdef class Signal:
    cdef dict _waiters

    cpdef notify(self)
