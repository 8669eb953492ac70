cimport cython


cdef class Loan:  # not final, so that tests can watch `_exchange`
    cdef object _agent, _link, _callers, _socket, _poll, _session, _in_use, _bell, _unexpected
    cdef tuple _progress
    cdef list _writes
    cdef double _lease_ends
    cdef bint _is_log, _is_over, _is_whole

    @cython.final
    cdef bint _is_usable(self) except -1

    cpdef _exchange(self, request, expected)

    @cython.final
    cdef _outcome(self, data, default)


cdef bint _is_answer(reply, tuple expected) except -1
cdef _pop(list items)
