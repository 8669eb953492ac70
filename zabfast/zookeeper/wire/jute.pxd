"""ZooKeeper's big-endian encoding. Every read of outside bytes goes through `take`."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy


cdef extern from * nogil:
    """
    #ifdef __APPLE__
    #define be32toh __builtin_bswap32
    #define be64toh __builtin_bswap64
    #define htobe32 __builtin_bswap32
    #define htobe64 __builtin_bswap64
    #else
    #include <endian.h>
    #endif
    """
    uint32_t be32toh(uint32_t)
    uint64_t be64toh(uint64_t)
    uint32_t htobe32(uint32_t)
    uint64_t htobe64(uint64_t)


# Borrowed bytes. The protocol's null, which differs from empty, has no start.
cdef struct Span:
    const char* start
    Py_ssize_t size

# A read past the end sets `failed`, and from then on every read gives zero or null. So a parser
# reads all its fields and looks at `failed` once, before it acts on any of them.
cdef struct Reader:
    const char* at
    Py_ssize_t left
    bint failed


cdef inline Span span(bytes data) noexcept:
    return Span(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline bytes copied(Span source):
    return PyBytes_FromStringAndSize(source.start, source.size)


cdef inline bint same(Span a, Span b) noexcept:
    return a.size == b.size and (a.size == 0 or memcmp(a.start, b.start, a.size) == 0)


cdef inline Reader reader(Span source) noexcept:
    return Reader(source.start, source.size, False)


cdef inline Span rest(Reader* source) noexcept:
    return Span(source.at, source.left)


cdef inline Span take(Reader* source, Py_ssize_t size) noexcept:
    if source.failed or size < 0 or size > source.left:
        source.failed = True
        source.left = 0
        return Span(NULL, 0)
    source.at += size
    source.left -= size
    return Span(source.at - size, size)


cdef inline uint8_t read_byte(Reader* source) noexcept:
    cdef const char* field = take(source, 1).start
    return field[0] if field else 0


cdef inline int32_t read_int(Reader* source) noexcept:
    cdef const char* field = take(source, 4).start
    cdef uint32_t value = 0
    if field:
        memcpy(&value, field, 4)
    return <int32_t>be32toh(value)


cdef inline int64_t read_long(Reader* source) noexcept:
    cdef const char* field = take(source, 8).start
    cdef uint64_t value = 0
    if field:
        memcpy(&value, field, 8)
    return <int64_t>be64toh(value)


cdef inline Span read_span(Reader* source) noexcept:
    cdef int32_t size = read_int(source)
    return Span(NULL, 0) if size == -1 else take(source, size)


cdef inline int32_t read_count(Reader* source) noexcept:
    """The length of a vector. No element is under four bytes, which bounds any loop over it."""
    cdef int32_t count = read_int(source)
    if count > source.left // 4:
        take(source, -1)
        return 0
    return max(count, 0)


@cython.final
cdef class Buffer:
    cdef char* data
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity

    cdef int grow(self, Py_ssize_t extra) except -1
    cdef void discard(self, Py_ssize_t count) noexcept
    cdef bytes drain(self)


cdef inline Span contents(Buffer buffer) noexcept:
    return Span(buffer.data, buffer.size)


cdef inline char* extend(Buffer out, Py_ssize_t size) except NULL:
    """Add at least one byte, for the caller to fill."""
    if size > out.capacity - out.size:
        out.grow(size)
    out.size += size
    return out.data + out.size - size


cdef inline char* store_int(char* at, int32_t value) noexcept:
    cdef uint32_t field = htobe32(<uint32_t>value)
    return <char*>memcpy(at, &field, 4) + 4


cdef inline char* store_long(char* at, int64_t value) noexcept:
    cdef uint64_t field = htobe64(<uint64_t>value)
    return <char*>memcpy(at, &field, 8) + 8


cdef inline int put_raw(Buffer out, const void* source, Py_ssize_t size) except -1:
    if size:
        memcpy(extend(out, size), source, size)
    return 0


cdef inline int put_bytes(Buffer out, data) except -1:
    return put_raw(out, <const char*>data, len(data))


cdef inline int put_byte(Buffer out, uint8_t value) except -1:
    return put_raw(out, &value, 1)


cdef inline int put_int(Buffer out, int32_t value) except -1:
    store_int(extend(out, 4), value)
    return 0


cdef inline int put_long(Buffer out, int64_t value) except -1:
    store_long(extend(out, 8), value)
    return 0


cdef inline int put_span(Buffer out, Span value) except -1:
    put_int(out, value.size if value.start else -1)
    return put_raw(out, value.start, value.size)


cdef inline int put_multi_header(Buffer out, int32_t opcode, bint done, int32_t error) except -1:
    cdef char* at = store_int(extend(out, 9), opcode)
    at[0] = done
    store_int(at + 1, error)
    return 0


cdef inline int put_multi_failure(Buffer out, int32_t error) except -1:
    put_multi_header(out, -1, False, error)
    return put_int(out, error)


cdef inline int put_multi_end(Buffer out) except -1:
    return put_multi_header(out, -1, True, -1)


cdef inline bint read_multi_header(Reader* source, int32_t* opcode) noexcept:
    """Whether another operation follows."""
    opcode[0] = read_int(source)
    cdef bint done = read_byte(source)
    read_int(source)
    return not (done or source.failed)
