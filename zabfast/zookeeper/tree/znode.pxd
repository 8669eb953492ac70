"""One znode in one block of memory: a header, then its path, then its data."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject, Py_INCREF, Py_XDECREF
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy

from zabfast.zookeeper.tree.acl cimport Acl
from zabfast.zookeeper.wire.jute cimport Buffer, Span, extend, store_int, store_long

cdef enum:
    # Stat.owner is one of these, or CONTAINER minus a TTL in ms, or else a session's id.
    PERSISTENT = 0
    CONTAINER = -1

cdef extern from *:
    const int64_t MAX_TTL "((INT64_C(1) << 40) - 1)"

cdef struct Stat:
    int64_t czxid
    int64_t mzxid
    int64_t pzxid
    int64_t ctime
    int64_t mtime
    int64_t owner
    uint32_t version
    uint32_t aversion
    uint32_t created  # children ever created: the next sequence number

cdef struct Znode:
    Stat stat
    PyObject* acl
    int32_t path_size
    int32_t data_size  # -1 for null
    uint32_t children
    uint32_t descendants
    int64_t descendant_bytes  # of their data

cdef enum:
    NOWHERE = -1

cdef struct Slot:  # a znode's place in the tree, whose links are the numbers of other slots
    Znode* node  # NULL while vacant
    int32_t parent
    int32_t first_child
    int32_t next_sibling
    int32_t previous_sibling


cdef inline bint is_session(int64_t owner) noexcept:
    """An imported session's id is negative if its ZooKeeper server had a number above 127."""
    return owner > 0 or owner < CONTAINER - MAX_TTL


cdef inline Span path_of(const Znode* node) noexcept:
    return Span(<const char*>(node + 1), node.path_size)


cdef inline Span data_of(const Znode* node) noexcept:
    if node.data_size < 0:
        return Span(NULL, 0)
    return Span(<const char*>(node + 1) + node.path_size, node.data_size)


cdef inline void fill(Znode* node, Span data) noexcept:
    node.data_size = data.size if data.start else -1
    if data.size:
        memcpy(<char*>(node + 1) + node.path_size, data.start, data.size)


cdef inline Znode* new_znode(Span path, Span data, Acl acl, const Stat* stat) except NULL:
    cdef Znode* node = <Znode*>PyMem_Malloc(sizeof(Znode) + path.size + data.size)
    if not node:
        raise MemoryError()
    Py_INCREF(acl)
    node.acl = <PyObject*>acl
    node.stat = stat[0]
    node.path_size = path.size
    node.children = node.descendants = node.descendant_bytes = 0
    memcpy(node + 1, path.start, path.size)
    fill(node, data)
    return node


cdef inline Znode* copy_with(const Znode* node, Span data, Acl acl) except NULL:
    cdef Znode* copy = new_znode(path_of(node), data, acl, &node.stat)
    copy.children = node.children
    copy.descendants = node.descendants
    copy.descendant_bytes = node.descendant_bytes
    return copy


cdef inline Znode* copy_of(const Znode* node) except NULL:
    return copy_with(node, data_of(node), <Acl>node.acl)


cdef inline void free_znode(Znode* node) noexcept:
    if node:
        Py_XDECREF(node.acl)
        PyMem_Free(node)


cdef inline int put_stat(Buffer out, const Znode* node) except -1:
    return put_stat_sized(out, node, data_of(node).size)


cdef inline int put_stat_sized(Buffer out, const Znode* node, int32_t data_size) except -1:
    cdef char* at = extend(out, 68)
    at = store_long(at, node.stat.czxid)
    at = store_long(at, node.stat.mzxid)
    at = store_long(at, node.stat.ctime)
    at = store_long(at, node.stat.mtime)
    at = store_int(at, <int32_t>node.stat.version)
    at = store_int(at, <int32_t>(2u * node.stat.created - node.children))  # creates plus deletes
    at = store_int(at, <int32_t>node.stat.aversion)
    at = store_long(at, node.stat.owner if is_session(node.stat.owner) else 0)
    at = store_int(at, data_size)
    at = store_int(at, node.children)
    store_long(at, node.stat.pzxid)
    return 0
