from libc.stdint cimport uint32_t, uint64_t

from zabfast._native.frame cimport Envelope


cdef struct Prefix:
    uint32_t synced  # the segment was durable up to here before this record was written
    uint32_t extent  # and its file was durably at least this long
    uint64_t seal


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept nogil:
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL
    return state ^ state >> 29


cdef inline uint64_t seal_of(
    const Prefix* prefix, const Envelope* frame, uint64_t salt, uint64_t offset
) noexcept nogil:
    """Ties a record to its frame, its place and this use of the file, so no leftover can pass."""
    return mix(mix(mix(mix(salt, offset), prefix.synced), prefix.extent), frame.checksum)
