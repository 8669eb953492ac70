from zabfast._native.callers.calls cimport Calls


cdef class Gate:
    cdef readonly Calls calls
    cdef public size_t held, limit
    cdef public bint flush_due
    cdef object loop
    cdef double timeout
    cdef size_t thread
    cdef str shut_because

    cdef double vet(self, timeout) except -1
    cdef int flush_soon(self) except -1
    cpdef Calls take_calls(self)
