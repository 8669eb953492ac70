"""A growing byte buffer. The readers and writers are inline, in the pxd file."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.string cimport memmove

cdef enum:
    # An emptied buffer keeps no more than this, so thousands of idle connections stay small.
    KEPT_BYTES = 32 * 1024


@cython.final
cdef class Buffer:
    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef int grow(self, Py_ssize_t extra) except -1:
        cdef Py_ssize_t capacity = max(self.size + extra + 128, 2 * self.capacity)
        cdef char* data = <char*>PyMem_Realloc(self.data, capacity)
        if not data:
            raise MemoryError()
        self.data = data
        self.capacity = capacity
        return 0

    cdef void discard(self, Py_ssize_t count) noexcept:
        """Forget the first `count` bytes."""
        self.size -= count
        if self.size:
            memmove(self.data, self.data + count, self.size)
        elif self.capacity > KEPT_BYTES:
            PyMem_Free(self.data)
            self.data = NULL
            self.capacity = 0

    cdef bytes drain(self):
        cdef bytes everything = copied(contents(self))
        self.discard(self.size)
        return everything


def sized(*fields):
    """Each of these bytes after its size, for code that is not in a hurry."""
    return b"".join([len(field).to_bytes(4, "big") + field for field in fields])


@cython.final
cdef class Cursor:
    """A reader for Python code. Reading past the end raises ValueError."""

    cdef bytes data
    cdef Reader source

    def __cinit__(self, bytes data not None):
        self.data = data
        self.source = reader(span(data))

    def __bool__(self):
        return self.source.left > 0

    def byte(self):
        return self._checked(read_byte(&self.source))

    def int32(self):
        return self._checked(read_int(&self.source))

    def int64(self):
        return self._checked(read_long(&self.source))

    def buffer(self):
        """None for the protocol's null."""
        cdef Span field = read_span(&self.source)
        return self._checked(copied(field) if field.start else None)

    cdef _checked(self, value):
        if self.source.failed:
            raise ValueError("a field is cut short")
        return value
