cimport cython
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.tree.acl cimport Acl
from zabfast.zookeeper.tree.store cimport Tree
from zabfast.zookeeper.wire.codes cimport Event
from zabfast.zookeeper.wire.jute cimport Buffer, Span


cdef class TreeListener:
    cdef int znode_changed(self, Event event, Span path, Acl acl) except -1
    cdef int quota_exceeded(self, subtree, what, wanted, limit, bint is_hard) except -1


@cython.final
cdef class Changes:
    cdef Tree tree
    cdef TreeListener listener
    cdef int64_t zxid
    cdef int64_t time
    cdef Buffer journal  # of Undo records
    cdef bint is_tentative

    cdef int32_t create(
        self, int32_t parent, Span path, Span data, Acl acl, int64_t owner
    ) except -1
    cdef int delete(self, int32_t slot) except -1
    cdef int set_data(self, int32_t slot, Span data) except -1
    cdef int set_acl(self, int32_t slot, Acl acl) except -1

    cdef int begin(self) except -1
    cdef int commit(self) except -1
    cdef int roll_back(self) except -1

    cdef void _end(self) noexcept
    cdef int _record(self, Event event, int32_t slot) except -1
    cdef int _fire(self, Event event, Span path, Acl acl, Acl parent_acl) except -1
