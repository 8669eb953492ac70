cimport cython
from libc.stdint cimport int32_t

from zabfast.zookeeper.wire.jute cimport Reader, Span

# The flags in credentials. Version 0 of the state knows only the first two, so a server sets the
# others only once version 1 is active.
cpdef enum Flag:
    SUPER = 1  # passes every access list
    TTL = 2  # may create TTL nodes
    SASL = 4  # may name the sasl scheme in an access list
    X509 = 8  # and the x509 scheme
    QUOTAS = 16  # is held to quotas


@cython.final
cdef class Acl:
    cdef bytes wire
    cdef list entries
    cdef bint is_resolved
    cdef int flags_needed
    cdef int32_t world
    cdef dict by_key
    cdef dict networks
    cdef object __weakref__

    cdef int _add_network(self, permissions, addresses) except -1
    cdef bint grants(self, int32_t permissions, Span credentials) except -1
    cdef bytes without_hashes(self)


cdef inline bint allows(Acl acl, int32_t permissions, Span credentials) except -1:
    """Whether the holder of `credentials` has any of `permissions`."""
    return acl.world & permissions != 0 or acl.grants(permissions, credentials)


cdef inline int flags_of(Span credentials) noexcept:
    return credentials.start[0] if credentials.size else 0


cdef Span read_acl(Reader* source) noexcept
cdef Acl interned(bytes wire)
cdef Acl for_everyone(int32_t permissions)
cdef Acl resolve(Span wire, Span credentials)
