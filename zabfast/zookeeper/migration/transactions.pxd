from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.migration.draft cimport Draft
from zabfast.zookeeper.wire.jute cimport Reader

cdef struct Header:
    int64_t session
    int64_t zxid
    int64_t time
    int32_t opcode

cdef bint read_header(Reader* source, Header* header) noexcept
cdef bint apply(
    Draft draft, const Header* header, Reader* source, str file, int64_t offset
) except -1
