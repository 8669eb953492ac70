from libc.stdint cimport int64_t
from libc.string cimport memcmp

from zabfast.zookeeper.tree.changes cimport Changes
from zabfast.zookeeper.tree.store cimport Tree
from zabfast.zookeeper.wire.jute cimport Span


cdef inline bint is_usage_node(Span path) noexcept:
    return (
        path.size > 33
        and memcmp(path.start, b"/zookeeper/quota/", 17) == 0
        and memcmp(path.start + path.size - 16, b"/zookeeper_stats", 16) == 0
    )


cdef bytes usage_text(Tree tree, Span usage_node)
cdef bint exceeds_quota(Changes changes, Span path, int64_t count, int64_t size) except -1
