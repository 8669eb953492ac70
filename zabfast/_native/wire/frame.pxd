cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from zabfast._native.wire.zxid cimport zxid_t


cdef enum:
    MESSAGE = 0  # a kind of packet that is not a frame
    MAX_PAYLOAD = 1 << 24
    MAX_COUNT = 1 << 24
    MAX_SHARES = 1 << 12
    RAGGED = MAX_PAYLOAD + 1  # the stride of entries that differ in size


cdef struct Envelope:
    uint32_t size  # of the whole packet
    uint32_t kind
    uint64_t checksum  # of the two fields above, and the rest of a header or a whole message


cdef struct Header:
    Envelope envelope
    # The leader stamps these.
    zxid_t first
    zxid_t previous
    zxid_t leader_commit
    int64_t time
    # The origin seals these.
    uint64_t body_checksum
    uint64_t session
    uint64_t sequence
    uint32_t origin
    uint32_t count
    uint32_t payload
    uint32_t stride


cdef struct Share:  # a row of the table that ends a frame of clients' calls
    uint64_t session
    uint64_t sequence
    uint64_t confirmed
    uint32_t count
    uint32_t bulk


cdef inline size_t padded(size_t size) noexcept nogil:
    return (size + 7) & ~<size_t>7


cdef inline size_t frame_size(size_t payload, size_t count, uint32_t stride) noexcept:
    return sizeof(Header) + padded(payload) + (padded(4 * count) if stride == RAGGED else 0)


cdef inline uint32_t client_origin() noexcept:
    return 0x80000001U  # beyond every node's id, and the leader's own origin


cdef inline Share* shares_of(const Header* header) noexcept:
    return <Share*>(<char*>header + frame_size(header.payload, header.count, header.stride))


cdef inline size_t share_count(const Header* header) noexcept:
    cdef size_t entries_end = frame_size(header.payload, header.count, header.stride)
    return (header.envelope.size - entries_end) // sizeof(Share)


cdef inline zxid_t last_of(const Header* header) noexcept:
    return header.first + header.count - 1


@cython.final
@cython.no_gc
cdef class Frame:
    cdef bytearray buffer
    cdef Header* header
    cdef bint shared

    # The header again, as fields that compiled Python reads at no cost.
    cdef readonly uint32_t size, kind, count, origin
    cdef readonly zxid_t first, last, previous
    cdef readonly zxid_t leader_commit  # the leader's commit point when it proposed this frame
    cdef readonly int64_t time  # replicated, in microseconds since 1970
    cdef readonly uint64_t session, sequence

    cpdef Frame stamp(self, zxid_t first, zxid_t previous, zxid_t leader_commit, int64_t time)
    cpdef bint continues(self, zxid_t last) except -1
    cdef char* payload(self) noexcept
    cdef uint32_t* ends(self) noexcept
    cdef bytes entry(self, uint32_t index)
    cdef int seal(self) except -1
    cdef int seal_header(self) except -1
    cdef void show_header(self) noexcept


cdef bytearray allocate(size_t size)
cdef Frame adopt(bytearray buffer)
cdef uint64_t checksum_envelope(const char* packet, size_t size) except? 0
cdef size_t check_header(const char* packet) except 0
cdef Frame check_body(bytearray buffer)
