"""A mark says how far a log has come. Each frame causes several, so they have a fixed layout."""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from zabfast.errors import ProtocolError


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Mark:
    def __init__(self, uint32_t kind, zxid_t zxid):
        self.kind, self.zxid = kind, zxid


cdef inline uint64_t check_of(uint32_t kind, zxid_t zxid) noexcept:
    return (zxid + 1) * 0x9E3779B97F4A7C15ULL + kind  # an odd factor, so each zxid has its own


cpdef bytes pack_mark(uint32_t kind, zxid_t zxid):
    cdef Layout layout = Layout(Envelope(sizeof(Layout), kind, check_of(kind, zxid)), zxid)
    return (<char*>&layout)[:sizeof(Layout)]


cdef Mark unpack_mark(const char* packet):
    cdef Layout layout
    memcpy(&layout, packet, sizeof(Layout))
    if layout.envelope.checksum != check_of(layout.envelope.kind, layout.zxid):
        raise ProtocolError("a mark fails its checksum")
    if layout.envelope.size != sizeof(Layout) or layout.zxid >> 63:
        raise ProtocolError("a mark's numbers are out of range")
    cdef Mark mark = Mark.__new__(Mark)
    mark.kind, mark.zxid = layout.envelope.kind, layout.zxid
    return mark
