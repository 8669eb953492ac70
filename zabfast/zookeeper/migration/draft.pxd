cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t

from zabfast.zookeeper.sessions.state cimport State
from zabfast.zookeeper.tree.acl cimport Acl
from zabfast.zookeeper.tree.store cimport Tree
from zabfast.zookeeper.tree.znode cimport Stat
from zabfast.zookeeper.wire.jute cimport Span

cdef enum:
    DIGEST_VERSION = 2


@cython.final
cdef class Draft:
    cdef readonly State state
    cdef Tree tree
    cdef public int64_t zxid
    cdef readonly int64_t horizon
    cdef readonly int64_t transactions
    cdef readonly dict epoch_ends
    cdef readonly tuple digest
    cdef set early_ttls
    cdef dict unusable
    cdef Acl recent_acl

    cdef Acl acl(self, Span wire)
    cdef Acl unusable_acl(self, str why)
    cdef int put(self, Span path, Span data, Acl acl, const Stat* stat) except -1
    cdef int create(
        self, Span path, Span data, Acl acl, const Stat* stat, uint32_t created
    ) except -1
    cdef int delete(self, Span path) except -1
    cdef int set_data(self, Span path, Span data, uint32_t version, int64_t time) except -1
    cdef int set_acl(self, Span path, Acl acl, uint32_t version) except -1
    cdef int open_session(self, int64_t id, int32_t timeout) except -1
    cdef int close_session(self, int64_t id) except -1
    cdef int64_t owner_from(self, int64_t stored, int64_t czxid) except? -2
    cdef int64_t stored_owner(self, const Stat* stat) except? -2

    cdef Stat* _touch_parent(self, Span path) except? NULL
    cdef int _prune(self, int32_t top) except -1
