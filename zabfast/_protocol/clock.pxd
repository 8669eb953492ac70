cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Clock:
    cdef readonly bint is_set
    cdef object _id, _log, _monotonic, _wall, _offsets, _behind_since
    cdef int64_t _base
    cdef double _since, _rate

    @cython.locals(at=double)
    cpdef int64_t now(self) except? -1
