cimport cython

from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.zxid cimport zxid_t


@cython.final
cdef class Ring:
    cdef list slots
    cdef size_t head, tail
    cdef size_t held
    cdef readonly zxid_t base, last

    cpdef push(self, Frame frame)
    cpdef list read(self, zxid_t after, zxid_t through, size_t budget)
    cpdef release(self, zxid_t through, size_t budget)
    cdef size_t slot(self, size_t position) noexcept
    cdef Frame at(self, size_t position)
    cdef size_t find(self, zxid_t after) except? 0
