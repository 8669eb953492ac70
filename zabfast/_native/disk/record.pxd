from libc.stdint cimport uint64_t

from zabfast._native.wire.frame cimport Envelope


cdef enum:
    EXTENT_OFFSET = 496
    RECORDS_OFFSET = 512


cdef struct Extent:
    uint64_t size  # the file was durably this long. Kept at its start, where no cut can take it
    uint64_t seal  # mix(salt, size)


cdef struct Prefix:
    uint64_t synced  # the segment was durable up to here before this record was written
    uint64_t seal


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept nogil:
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL
    return state ^ state >> 29


cdef inline uint64_t seal_of(
    const Prefix* prefix, const Envelope* frame, uint64_t salt, uint64_t offset
) noexcept nogil:
    """Ties a record to its frame, its place and this use of the file, so no leftover can pass."""
    return mix(mix(mix(salt, offset), prefix.synced), frame.checksum)
