cimport cython
from libc.stdint cimport int32_t, uint32_t

from zabfast.zookeeper.tree.znode cimport Slot
from zabfast.zookeeper.wire.jute cimport Span

cdef struct Bucket:
    uint32_t hash
    int32_t slot  # NOWHERE while empty


@cython.final
cdef class Index:
    cdef Bucket* buckets
    cdef size_t mask

    cdef int32_t find(self, Span path, const Slot* slots) noexcept
    cdef void add(self, Span path, int32_t slot) noexcept
    cdef void remove(self, Span path, int32_t slot) noexcept
    cdef int reserve(self, size_t paths) except -1
    cdef void _insert(self, Bucket bucket) noexcept
