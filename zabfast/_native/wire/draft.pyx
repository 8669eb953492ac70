"""A frame in the making. Entries are copied once, to where they will stay."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.string cimport memcpy, memset

from zabfast._native.wire.frame cimport (
    MAX_COUNT, MAX_PAYLOAD, RAGGED, Header, adopt, allocate, frame_size, padded,
)


cdef inline char* reserve(bytearray array, size_t size) except NULL:
    if size > <size_t>len(array):
        PyByteArray_Resize(array, max(padded(size), 2 * <size_t>len(array)))
    return PyByteArray_AS_STRING(array)


@cython.final
cdef class Draft:
    def extend(self, entries):
        cdef bytes entry
        for entry in entries:
            self.add(entry, len(entry), 1)
        return self

    cpdef Frame seal(self, uint32_t kind, uint32_t origin, uint64_t session, uint64_t sequence):
        """Turn the entries into a frame with its checksums, and start afresh."""
        if self.count == 0:
            raise ValueError("a frame needs an entry")
        cdef size_t size = frame_size(self.payload, self.count, self.stride)
        PyByteArray_Resize(self.buffer, size)
        cdef Frame frame = adopt(self.buffer)
        memset(frame.header, 0, sizeof(Header))
        memset(frame.payload() + self.payload, 0, size - sizeof(Header) - self.payload)
        frame.header.envelope.size = size
        frame.header.envelope.kind = kind
        frame.header.session = session
        frame.header.sequence = sequence
        frame.header.origin = origin
        frame.header.count = self.count
        frame.header.payload = self.payload
        frame.header.stride = self.stride
        if self.stride == RAGGED:
            memcpy(frame.ends(), PyByteArray_AS_STRING(self.ends), 4 * self.count)
        frame.seal()
        self.buffer, self.payload, self.count = None, 0, 0
        return frame

    cdef int add(self, const char* rows, size_t stride, size_t count) except -1:
        """Append `count` entries of `stride` bytes each."""
        cdef size_t size = stride * count, end = sizeof(Header) + self.payload
        if size > MAX_PAYLOAD - self.payload or count > MAX_COUNT - self.count:
            raise OverflowError("too much for one frame")
        if self.count == 0:
            self.buffer = allocate(padded(end + size))
        memcpy(reserve(self.buffer, end + size) + end, rows, size)
        if self.count == 0:
            self.stride = stride
        elif stride != self.stride:
            if self.stride != RAGGED:
                self.ends = allocate(0)
                self.add_ends(0, self.stride, self.count)
                self.stride = RAGGED
            self.add_ends(self.count, stride, count)
        self.payload += size
        self.count += count
        return 0

    cdef void cut_to(self, size_t count) noexcept:
        """Keep only the first `count` entries."""
        self.count = count
        if count and self.stride == RAGGED:
            self.payload = (<uint32_t*>PyByteArray_AS_STRING(self.ends))[count - 1]
        else:
            self.payload = count * self.stride

    cdef int add_ends(self, size_t start, size_t stride, size_t count) except -1:
        cdef uint32_t* ends = <uint32_t*>reserve(self.ends, 4 * (start + count))
        cdef size_t index, end = ends[start - 1] if start else 0
        for index in range(start, start + count):
            end += stride
            ends[index] = end
        return 0
