cimport cython

from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.zxid cimport zxid_t


@cython.final
cdef class History:
    cdef object _store
    cdef readonly zxid_t committed

    cpdef append(self, Frame frame)
    cpdef commit_to(self, zxid_t zxid)
