"""A frame: consecutive entries from one origin, encoded and checksummed once.

The same bytes go to the log and to every follower. Behind the `Header` (little-endian) come the
entries back to back and then, only if they differ in size, a uint32 for where each one ends.
Both are padded to 8 bytes, and `parts` adds a table to a frame of clients' calls. A frame belongs
to one epoch and is never split or merged.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport Py_REFCNT
from libc.string cimport memcpy

from zabfast._native.wire.zxid cimport follows

import xxhash

from zabfast.errors import ProtocolError

DATA, MEMBERSHIP, TRIM, SESSION, CHECKPOINT, VERDICT, ROLL, ALARM = range(1, 9)
MAX_ENTRY_BYTES = MAX_PAYLOAD
CLIENT_ORIGIN = client_origin()

cdef object xxh3 = xxhash.xxh3_64_intdigest

# malloc gives large buffers back to the kernel, and to fault one in costs more than to fill it.
cdef list spares = []
cdef Py_ssize_t MAX_SPARES = 4


@cython.final
@cython.no_gc
cdef class Frame:
    """Checked by whatever made it, and immutable once anyone else has seen its bytes."""

    def __init__(self):
        raise TypeError("frames come from a Draft, an Inbox or a RecordReader")

    def __dealloc__(self):
        buffer, self.buffer = self.buffer, None
        if buffer is not None and is_worth_keeping(len(buffer)) and len(spares) < MAX_SPARES:
            if Py_REFCNT(buffer) == 1:  # or a view or a socket still reads it
                spares.append(buffer)

    @property
    def wire(self):
        self.shared = True
        return self.buffer

    @property
    def data(self):
        """The entries, back to back."""
        return memoryview(self.wire).toreadonly()[sizeof(Header):][:self.header.payload]

    @property
    def data_bytes(self):
        """To ask `data` would make `stamp` copy the frame."""
        return self.header.payload

    cpdef Frame stamp(self, zxid_t first, zxid_t previous, zxid_t leader_commit, int64_t time):
        """Give the frame its place in the order. Copies it only if its bytes are in use."""
        cdef Frame frame = adopt(bytearray(self.buffer)) if self.shared else self
        frame.header.first = first
        frame.header.previous = previous
        frame.header.leader_commit = leader_commit
        frame.header.time = time
        frame.seal_header()
        frame.shared = True
        return frame

    def renumber(self, uint64_t session, uint64_t sequence):
        """A copy for another session."""
        cdef Frame frame = adopt(bytearray(self.buffer))
        frame.header.session, frame.header.sequence = session, sequence
        frame.seal_header()
        return frame

    cpdef bint continues(self, zxid_t last) except -1:
        """Whether the frame may come next in a log that ends at `last`."""
        return (
            self.header.previous == last
            and self.header.leader_commit <= last
            and follows(last, self.header.first, self.header.count)
        )

    cdef char* payload(self) noexcept:
        return <char*>(self.header + 1)

    cdef uint32_t* ends(self) noexcept:
        return <uint32_t*>(self.payload() + padded(self.header.payload))

    cdef bytes entry(self, uint32_t index):
        cdef size_t start, size = self.header.stride
        if size == RAGGED:
            start = self.ends()[index - 1] if index else 0
            size = self.ends()[index] - start
        else:
            start = index * size
        return PyBytes_FromStringAndSize(self.payload() + start, size)

    cdef int seal(self) except -1:
        self.header.body_checksum = checksum_body(self)
        return self.seal_header()

    cdef int seal_header(self) except -1:
        self.header.envelope.checksum = checksum_envelope(<char*>self.header, sizeof(Header))
        self.show_header()
        return 0

    cdef void show_header(self) noexcept:
        cdef Header* it = self.header
        self.size, self.kind, self.count = it.envelope.size, it.envelope.kind, it.count
        self.first, self.last, self.previous = it.first, last_of(it), it.previous
        self.leader_commit, self.time = it.leader_commit, it.time
        self.origin, self.session, self.sequence = it.origin, it.session, it.sequence


cdef bytearray allocate(size_t size):
    # Made empty, since CPython reads uninitialized fields when it fails to make one at a size.
    buffer = spares.pop() if spares and is_worth_keeping(size) else bytearray()
    PyByteArray_Resize(buffer, size)
    return buffer


cdef inline bint is_worth_keeping(size_t size) noexcept:
    return 128 << 10 <= size <= 1 << 20


cdef Frame adopt(bytearray buffer):
    cdef Frame frame = Frame.__new__(Frame)
    frame.buffer = buffer
    frame.header = <Header*>PyByteArray_AS_STRING(buffer)
    return frame


cdef uint64_t checksum(const char* data, size_t size, uint64_t seed) except? 0:
    return xxh3(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ), seed)


cdef uint64_t checksum_envelope(const char* packet, size_t size) except? 0:
    cdef uint64_t size_and_kind
    memcpy(&size_and_kind, packet, 8)
    return checksum(packet + sizeof(Envelope), size - sizeof(Envelope), size_and_kind)


cdef uint64_t checksum_body(Frame frame) except? 0:
    return checksum(frame.payload(), frame.header.envelope.size - sizeof(Header), 0)


cdef size_t check_header(const char* packet) except 0:
    """The size of the frame that starts with these `sizeof(Header)` bytes, safe to allocate."""
    cdef Header header
    memcpy(&header, packet, sizeof(Header))
    if header.envelope.checksum != checksum_envelope(packet, sizeof(Header)):
        raise ProtocolError("a frame's header fails its checksum")
    if not (
        DATA <= header.envelope.kind <= ALARM
        and 1 <= header.count <= MAX_COUNT
        and header.payload <= MAX_PAYLOAD
        and (header.stride == RAGGED or <uint64_t>header.stride * header.count == header.payload)
        and has_right_size(&header)
    ):
        raise ProtocolError("a frame's header contradicts itself")
    # Whatever enters the log must also fit in a snapshot's header and in messages.
    if (header.first | header.session | header.sequence) >> 63:
        raise ProtocolError("a frame's numbers are out of range")
    return header.envelope.size


cdef bint has_right_size(const Header* header) except -1:
    cdef size_t entries_end = frame_size(header.payload, header.count, header.stride)
    if header.envelope.size <= entries_end:
        return header.envelope.size == entries_end
    return (
        header.origin == client_origin()
        and header.envelope.kind == DATA
        and header.session == header.sequence == 0
        and (header.envelope.size - entries_end) % sizeof(Share) == 0
        and share_count(header) <= min(header.count, <uint32_t>MAX_SHARES)
    )


cdef int check_shares(const Header* header) except -1:
    cdef Share* shares = shares_of(header)
    cdef size_t index
    cdef uint64_t entries = 0
    for index in range(share_count(header)):
        entries += shares[index].count
        if (shares[index].session | shares[index].sequence) >> 63 or not (
            shares[index].count and shares[index].confirmed < shares[index].sequence
        ):
            raise ProtocolError("a part's numbers are out of range")
    if entries and entries != header.count:
        raise ProtocolError("a frame's parts do not add up")
    return 0


cdef Frame check_body(bytearray buffer):
    """The frame in `buffer`, whose header and length `check_header` has passed."""
    cdef Frame frame = adopt(buffer)
    cdef uint32_t* ends = frame.ends()
    cdef uint32_t index, count = frame.header.count
    cdef bint disordered = False
    if frame.header.body_checksum != checksum_body(frame):
        raise ProtocolError("a frame's body fails its checksum")
    if frame.header.stride == RAGGED:
        for index in range(1, count):
            disordered |= ends[index] < ends[index - 1]
        if disordered or ends[count - 1] != frame.header.payload:
            raise ProtocolError("a frame's entries do not add up")
    if frame.header.origin == client_origin():
        check_shares(frame.header)
    if frame.header.envelope.kind == TRIM:
        if frame.header.payload != 8 or (<uint64_t*>frame.payload())[0] >> 63:
            raise ProtocolError("a trim does not hold a zxid")
    frame.show_header()
    return frame
