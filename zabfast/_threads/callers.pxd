cimport cython


@cython.final
cdef class Callers:
    cdef public object waker
    cdef object _owner

    cpdef check(self)
