cimport cython
from libc.stdint cimport int32_t

from zabfast.zookeeper.wire.jute cimport Reader, Span


@cython.final
cdef class Acl:
    cdef bytes wire
    cdef list entries
    cdef bint repeats
    cdef int32_t world
    cdef dict digests
    cdef dict networks
    cdef object __weakref__

    cdef int _add_network(self, permissions, addresses) except -1
    cdef bint grants(self, int32_t permissions, Span credentials) except -1
    cdef bytes without_hashes(self)


cdef inline bint allows(Acl acl, int32_t permissions, Span credentials) except -1:
    """Whether the holder of `credentials` has any of `permissions`."""
    return acl.world & permissions != 0 or acl.grants(permissions, credentials)


cdef bint may_use_ttl(Span credentials) noexcept
cdef Span read_acl(Reader* source) noexcept
cdef Acl interned(bytes wire)
cdef Acl for_everyone(int32_t permissions)
cdef Acl resolve(Span wire, Span credentials)
