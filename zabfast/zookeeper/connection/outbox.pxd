cimport cython


@cython.final
cdef class Outbox:
    cdef object node
    cdef object loop
    cdef object on_loss
    cdef list entries
    cdef Py_ssize_t size
    cdef object proposals
    cdef list urgent
    cdef list claims
    cdef list stalled
    cdef bint scheduled
    cdef double scheduled_at
    cdef int turns  # for which it has gathered
    cdef Py_ssize_t gathered  # entries, at the end of the last of those
    cdef object waiting
    cdef bint full
    cdef Py_ssize_t in_flight
    cdef double window

    cpdef add(self, bytes entry)
    cdef int add_urgent(self, bytes entry) except -1
    cdef int touch(self, tuple claim) except -1
    cdef int _end_proposal(self) except -1
    cdef int _schedule(self) except -1
    cdef bint _gathers_on(self) except -1
    cdef bint _propose_next(self) except -1
