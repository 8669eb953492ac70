from libc.stdint cimport uint64_t


cdef class Layout:
    cdef object cls, record, converter
    cdef str name
    cdef tuple names, missing
    cdef bytes actions


cdef class Reader:
    cdef bytes data
    cdef Py_ssize_t at
    cdef object classes, factory, pulse
    cdef bint shares, lenient
    cdef int depth, max_depth
    cdef unsigned int steps
    cdef list shared, layouts, unfilled

    cdef get(self)
    cdef get_tagged(self, unsigned char tag, Py_ssize_t slot)
    cdef get_container(self, unsigned char tag, Py_ssize_t slot)
    cdef list get_items(self, list items)
    cdef get_pairs(self, mapping)
    cdef get_factory(self)
    cdef get_record(self, Layout layout, Py_ssize_t slot)
    cdef get_converted(self, Layout layout)
    cdef get_dropped(self)
    cdef Layout get_layout(self, unsigned char tag)
    cdef keep(self, value, Py_ssize_t slot)
    cdef int fill(self, Py_ssize_t start) except -1
    cdef const char* take(self, uint64_t size) except NULL
    cdef int byte(self) except -1
    cdef uint64_t number(self) except? 0
    cdef bint skip(self, unsigned char tag) noexcept
    cdef bint skip_bytes(self, bytes expected) noexcept


cdef Reader new_reader(bytes data, classes, bint shares)
cpdef blank(record)
cpdef int set_attribute(instance, record, str name, value) except -1
