cdef class _Receiver:
    cdef public object channel, _on_data
    cdef public Py_ssize_t silent_ticks
