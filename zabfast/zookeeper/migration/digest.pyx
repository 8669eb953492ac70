"""The digest that ZooKeeper has kept of its tree since 3.6: the sum of a CRC-32 for each znode."""

from zlib import crc32

from libc.stdint cimport int32_t, int64_t, uint32_t

from zabfast.zookeeper.migration.draft cimport Draft
from zabfast.zookeeper.migration.window cimport view
from zabfast.zookeeper.tree.store cimport ROOT
from zabfast.zookeeper.tree.znode cimport Znode, data_of, path_of
from zabfast.zookeeper.wire.jute cimport Buffer, Span, contents, copied, put_int, put_long, put_raw


def digest_of(Draft draft, str charset):
    """ZooKeeper hashes a path in its JVM's default `charset`, with "?" for what that lacks."""
    cdef Buffer out = Buffer()
    cdef const Znode* node
    cdef bytes path
    cdef Span data
    cdef int64_t total = 0
    for slot in range(draft.tree.used):
        node = draft.tree.slots[slot].node
        if not node:
            continue
        path = b"" if slot == ROOT else copied(path_of(node))
        if path.startswith(b"/zookeeper/"):
            continue
        if not path.isascii():
            path = path.decode(errors="replace").encode(charset, errors="replace")
        data = data_of(node)
        out.size = 0
        put_raw(out, <const char*>path, len(path))
        put_raw(out, data.start, data.size)
        put_long(out, node.stat.czxid)
        put_long(out, node.stat.mzxid)
        put_long(out, node.stat.pzxid)
        put_long(out, node.stat.ctime)
        put_long(out, node.stat.mtime)
        put_int(out, <int32_t>node.stat.version)
        put_int(out, <int32_t>node.stat.created)
        put_int(out, <int32_t>node.stat.aversion)
        put_long(out, draft.stored_owner(&node.stat))
        total += <uint32_t>crc32(view(contents(out)))
    return total
