"""A file as a run of records, with only a little of it in memory at a time.

A parser reads one record from `unread` and asks whether it `took`. If the record ran past the
window, the window has grown and the parser tries again.
"""

from zlib import adler32

from zabfast import DataDamaged

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory

from zabfast.zookeeper.wire.jute cimport (
    copied, put_raw, read_int, read_long, reader, rest, span, take,
)

cdef enum:
    FORMAT_VERSION = 2
    MAX_RECORD_BYTES = 256 * 1024 * 1024


@cython.final
cdef class Window:
    """`name` is how errors refer to the bytes of `chunks`."""

    def __init__(self, str name, chunks):
        self.name = name
        self.chunks = iter(chunks)
        self.buffer = Buffer()
        self.discarded_checksum = adler32(b"")

    cdef Reader unread(self) noexcept:
        """Whatever is read from this lasts until the window next grows."""
        if self.used == self.buffer.size:
            return reader(span(b""))
        return reader(Span(self.buffer.data + self.used, self.buffer.size - self.used))

    cdef int64_t offset(self) noexcept:
        return self.discarded + self.used

    cdef uint32_t checksum(self) except? 0:
        """The Adler-32 of everything before `offset`."""
        return adler32(view(Span(self.buffer.data, self.used)), self.discarded_checksum)

    cdef bint took(self, const Reader* source) except -1:
        """Move past a whole record. Raise EOFError if the file ends inside it."""
        if not source.failed:
            self.used = self.buffer.size - source.left
            return True
        if self.buffer.size - self.used > MAX_RECORD_BYTES:
            raise self.damage(self.offset(), "a record is longer than 256 MiB")
        if not self.widen():
            raise EOFError
        return False

    cdef bint widen(self) except -1:
        """False at the end of the file. Doubling keeps the retries of a long record linear."""
        self.discarded_checksum = self.checksum()
        self.discarded += self.used
        self.buffer.discard(self.used)
        self.used = 0
        cdef Py_ssize_t before = self.buffer.size
        cdef bytes chunk
        for chunk in self.chunks:
            put_raw(self.buffer, <const char*>chunk, len(chunk))
            if self.buffer.size > min(2 * before, MAX_RECORD_BYTES):
                break
        return self.buffer.size > before

    cdef bint ends_in_zeros(self) except -1:
        """Whether nothing but zeros is left. This uses the file up."""
        cdef Reader source = self.unread()
        if copied(rest(&source)) != bytes(source.left):
            return False
        for chunk in self.chunks:
            if chunk != bytes(len(chunk)):
                return False
        return True

    cdef int check_header(self, bytes magic) except -1:
        cdef Reader source
        while True:
            source = self.unread()
            found, version = copied(take(&source, 4)), read_int(&source)
            read_long(&source)  # a database id, which ZooKeeper does not use
            if self.took(&source):
                break
        if found != magic:
            raise self.damage(0, f"it starts with {found!r}, not {magic!r}")
        if version != FORMAT_VERSION:
            raise self.damage(4, f"its format is {version}, not {FORMAT_VERSION}")
        return 0

    cdef object damage(self, int64_t offset, str what):
        return DataDamaged(f"{self.name} is damaged at offset {offset}: {what}")


cdef object view(Span source):
    """For a call that keeps no reference to its argument."""
    if source.size == 0:
        return b""
    return PyMemoryView_FromMemory(<char*>source.start, source.size, PyBUF_READ)
