"""Packets on a connection: frames and marks as they are, and messages behind a bare `Envelope`."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memcpy, memmove

from zabfast._native.wire.frame cimport (
    MESSAGE, Envelope, Header, allocate, check_body, check_header, checksum_envelope,
)
from zabfast._native.wire.mark cimport ACK, DURABLE, Layout, unpack_mark

from zabfast.errors import ProtocolError


cdef enum:
    GREETING_BYTES = 512  # all that a stranger can make us hold
    SCRATCH_BYTES = 1 << 16
    MAX_MESSAGE = 1 << 21


def pack(bytes message not None):
    cdef Envelope envelope = Envelope(sizeof(Envelope) + len(message), MESSAGE, 0)
    cdef bytes packet = PyBytes_FromStringAndSize(NULL, envelope.size)
    cdef char* start = PyBytes_AS_STRING(packet)
    memcpy(start, &envelope, sizeof(Envelope))
    memcpy(start + sizeof(Envelope), PyBytes_AS_STRING(message), len(message))
    envelope.checksum = checksum_envelope(start, envelope.size)
    memcpy(start, &envelope, sizeof(Envelope))
    return packet


cdef bytes unpack(const char* packet):
    cdef Envelope envelope
    memcpy(&envelope, packet, sizeof(Envelope))
    if envelope.checksum != checksum_envelope(packet, envelope.size):
        raise ProtocolError("a message fails its checksum")
    return packet[sizeof(Envelope):envelope.size]


@cython.final
cdef class Inbox:
    """Read into `space()`, report it with `filled()`, then call `take()` until it gives None.

    Small packets are cut from a scratch buffer. The rest of a large one is read straight into
    the memory where it will stay.
    """

    cdef bytearray scratch
    cdef object view  # of the scratch
    cdef size_t start, end
    cdef bytearray packet  # the one that is partly here, if any
    cdef size_t received
    cdef bint trusted, takes_marks

    def __cinit__(self):
        self.scratch = allocate(GREETING_BYTES)

    def trust(self):
        """Take frames and large messages from now on."""
        self.trusted = True

    def admit_marks(self):
        """Only a peer sends them. From anyone else, one is a malformed frame."""
        self.takes_marks = True

    def space(self):
        """Always a view: asyncio's TLS reads into slices of it, and a bytearray's are copies."""
        if self.packet is not None:
            return memoryview(self.packet)[self.received:]
        if self.trusted and self.end == GREETING_BYTES == len(self.scratch):
            # Only once a read has filled it, so that thousands of quiet links take little memory.
            self.scratch = self.scratch + allocate(SCRATCH_BYTES - GREETING_BYTES)
        cdef char* scratch = PyByteArray_AS_STRING(self.scratch)
        memmove(scratch, scratch + self.start, self.end - self.start)
        self.start, self.end = 0, self.end - self.start
        if self.view is None or len(self.view) != len(self.scratch):
            self.view = memoryview(self.scratch)
        return self.view[self.end:]

    def filled(self, size_t count):
        if self.packet is not None and count <= len(self.packet) - self.received:
            self.received += count
        elif self.packet is None and count <= len(self.scratch) - self.end:
            self.end += count
        else:
            raise ValueError("more bytes than there was space")

    def take(self):
        """The next whole `Frame`, `Mark` or message (bytes), or None."""
        cdef Layout head
        if self.packet is None:
            if self.takes_marks and self.end - self.start >= sizeof(Layout):
                memcpy(&head, PyByteArray_AS_STRING(self.scratch) + self.start, sizeof(Layout))
                if ACK <= head.envelope.kind <= DURABLE:
                    self.start += sizeof(Layout)
                    return unpack_mark(<char*>&head)
            self.begin_packet()
        if self.packet is None or self.received < <size_t>len(self.packet):
            return None
        cdef bytearray packet = self.packet
        cdef char* start = PyByteArray_AS_STRING(packet)
        self.packet = None
        return unpack(start) if (<Envelope*>start).kind == MESSAGE else check_body(packet)

    cdef int begin_packet(self) except -1:
        cdef char* start = PyByteArray_AS_STRING(self.scratch) + self.start
        cdef size_t available = self.end - self.start
        cdef Envelope envelope
        if available < sizeof(Envelope):
            return 0
        memcpy(&envelope, start, sizeof(Envelope))
        if not self.trusted and (envelope.kind != MESSAGE or envelope.size > GREETING_BYTES):
            raise ProtocolError("it does not speak zabfast's peer protocol")
        if envelope.kind != MESSAGE:
            if available < sizeof(Header):
                return 0
            check_header(start)
        elif not sizeof(Envelope) <= envelope.size <= MAX_MESSAGE:
            raise ProtocolError(f"a message claims {envelope.size} bytes")
        self.packet = allocate(envelope.size)
        self.received = min(available, envelope.size)
        memcpy(PyByteArray_AS_STRING(self.packet), start, self.received)
        self.start += self.received
        return 0
