cimport cython


@cython.final
cdef class Traffic:
    cdef dict _links
    cdef object _on_message, _on_error
