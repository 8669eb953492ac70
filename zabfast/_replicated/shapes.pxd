cdef enum Effort:
    CHECK  # change nothing
    CONVERT  # also turn an int into a float, a list into a tuple, text into a UUID and the like
    BUILD  # also make a record of a dict. That runs a user's code, so only a caller may do it.


cdef class Shape:
    cdef int kind
    cdef object hint, cls, exact, constrained
    cdef tuple items
    cdef dict fields

    cdef conform(self, value, Effort effort, int depth)
    cdef conform_inner(self, value, Effort effort, int depth)
    cdef conform_union(self, value, Effort effort, int depth)
    cdef conform_sequence(self, value, Effort effort, int depth)
    cdef conform_mapping(self, value, Effort effort, int depth)
    cdef dict conform_fields(self, dict found, Effort effort, int depth)
    cdef convert(self, value, Effort effort)
    cdef mismatch(self, value)
