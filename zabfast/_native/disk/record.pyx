"""Reading a log segment's records. A record is a `Prefix` and a frame, on an 8-byte boundary."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from libc.string cimport memcpy

from zabfast._native.wire.frame cimport Header, allocate, check_body, check_header

from zabfast.errors import ProtocolError


cdef enum:
    WINDOW_BYTES = 1 << 16
    CACHED_BYTES = 4 << 20  # behind a reader, for others that are close to it

FIRST_RECORD = RECORDS_OFFSET
PREFIX_BYTES = sizeof(Prefix)


@cython.final
cdef class RecordReader:
    """Iterates over the frames from `offset` on, and stops at the first place that holds none."""

    cdef object file
    cdef uint64_t salt
    cdef readonly size_t offset  # of the next record
    cdef bytearray window
    cdef size_t window_start, window_end, evicted

    def __cinit__(self, file, uint64_t salt, size_t offset):
        self.file, self.salt, self.offset = file, salt, offset
        self.window = allocate(WINDOW_BYTES)

    def __iter__(self):
        return self

    def __next__(self):
        cdef Prefix* prefix = self.head_at(self.offset)
        if prefix == NULL or not self.is_sealed(prefix, self.offset):
            raise StopIteration
        cdef size_t size, start = self.offset + sizeof(Prefix)
        cdef size_t in_window = self.window_end - start
        try:
            size = check_header(<char*>(prefix + 1))
            buffer = allocate(size)
            memcpy(PyByteArray_AS_STRING(buffer), prefix + 1, min(size, in_window))
            if size > in_window:
                rest = memoryview(buffer)[in_window:]
                if self.file.read_into(self.window_end, rest) < len(rest):
                    raise StopIteration
            frame = check_body(buffer)
        except ProtocolError:
            raise StopIteration from None
        self.offset = start + size
        return frame

    def skip_damage(self):
        """The first sound frame beyond `offset`. If there is one, reading goes on after it."""
        cdef size_t start = self.offset
        while self.head_at(self.offset + 8) != NULL:
            self.offset += 8
            if self.is_sealed(self.head_at(self.offset), self.offset):
                if (frame := next(self, None)) is not None:
                    return frame
        self.offset = start
        return None

    def was_synced(self):
        """Whether a later record proves that the bytes at `offset` were once durable.

        A later record alone proves nothing: unsynced writes reach the disk in any order.
        """
        cdef size_t offset = self.offset
        cdef Prefix* prefix = self.head_at(offset)
        while prefix != NULL:
            if self.offset < prefix.synced <= offset and self.is_sealed(prefix, offset):
                return True
            offset += 8
            prefix = self.head_at(offset)
        return False

    def extent(self):
        """How long the file is known to have been, or 0."""
        cdef Extent* extent = <Extent*>self.head_at(EXTENT_OFFSET)
        return extent.size if extent != NULL and extent.seal == mix(self.salt, extent.size) else 0

    cdef inline bint is_sealed(self, const Prefix* prefix, size_t offset) noexcept:
        return prefix.seal == seal_of(prefix, <Envelope*>(prefix + 1), self.salt, offset)

    cdef inline Prefix* head_at(self, size_t offset) except? NULL:
        """The prefix and frame header at `offset`, or NULL if the file ends before them."""
        cdef size_t end = offset + sizeof(Prefix) + sizeof(Header)
        if offset < self.window_start or end > self.window_end:
            # A long read then reuses a few pages. Fresh ones can cost more than the disk does.
            if offset > self.evicted + CACHED_BYTES * 3 // 2:
                self.evicted = offset - CACHED_BYTES
                self.file.evict(self.evicted)
            self.window_start = offset
            self.window_end = offset + self.file.read_into(offset, self.window)
            if end > self.window_end:
                return NULL
        return <Prefix*>(PyByteArray_AS_STRING(self.window) + offset - self.window_start)
