from libc.stdint cimport uint64_t


cdef enum Mode:
    TREE  # a call's arguments: nothing is shared
    GRAPH  # a snapshot or a result: all that is shared stays shared
    DIGEST  # equal for equal states, and never read


cdef class Plan:
    cdef object record, label
    cdef tuple names, defaults, hashes, order


cdef class Writer:
    cdef bytearray buffer
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t budget
    cdef Mode mode
    cdef int depth, max_depth
    cdef object classes, factory
    cdef dict numbers, layouts, folded
    cdef list alive
    cdef uint64_t count
    cdef readonly bint needs_check

    cdef int put(self, value, bint met_once) except -1
    cdef int put_atom(self, value) except -1
    cdef int put_mutable(self, value, bint met_once) except -1
    cdef int put_immutable(self, value) except -1
    cdef int put_whole(self, value) except -1
    cdef int put_contents(self, value) except -1
    cdef int put_items(self, items, bint met_once) except -1
    cdef int put_pairs(self, mapping) except -1
    cdef int put_factory(self, factory) except -1
    cdef int put_object(self, value) except -1
    cdef int put_record(self, value, record) except -1
    cdef int put_layout(self, int tag, key, label) except -1
    cdef bint put_again(self, value) except -1
    cdef int remember(self, value) except -1
    cdef bint is_mutable(self, value) except -1
    cdef bint is_default(self, value, default) except -1
    cdef char* reserve(self, Py_ssize_t size) except NULL
    cdef int byte(self, unsigned char value) except -1
    cdef int number(self, uint64_t value) except -1
    cdef int raw(self, bytes data) except -1
    cdef int blob(self, int tag, const char* data, Py_ssize_t size) except -1
    cpdef bytes take(self)


cdef Writer new_writer(classes, Mode mode, Py_ssize_t budget)


cdef inline bint is_atom(value) noexcept:
    cls = type(value)
    return value is None or cls is int or cls is str or cls is bytes or cls is bool or cls is float
