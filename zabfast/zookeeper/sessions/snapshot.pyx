"""The snapshot format: MAGIC, then blocks that each start with their size, then an empty block.

The first block holds the zxid and the sessions. The others hold znodes, in the order of their
slots. Each starts with the number of its access list, which is spelled out where it first appears.
VACANT in that place stands for an empty slot.
"""

cimport cython
from libc.stdint cimport int32_t

from zabfast.zookeeper.sessions.state cimport Session, State
from zabfast.zookeeper.tree.acl cimport Acl, interned
from zabfast.zookeeper.tree.store cimport CONFIG, ROOT, Frozen, Tree
from zabfast.zookeeper.tree.znode cimport Stat, Znode, data_of, new_znode, path_of
from zabfast.zookeeper.wire.jute cimport (
    Buffer, Reader, Span, contents, copied, put_int, put_long, put_span, read_count, read_int,
    read_long, read_span, reader, span, store_int,
)
from zabfast.zookeeper.wire.paths cimport is_valid

cdef bytes MAGIC = b"znodes/1"  # the digit is the format's version

cdef enum:
    BLOCK_BYTES = 1024 * 1024  # about a millisecond of work
    VACANT = -1


@cython.final
cdef class Snapshot:
    """An iterator over the state as it was when this was made, whatever is applied meanwhile."""

    cdef Tree tree
    cdef Frozen frozen
    cdef Buffer out  # one block at a time, so that each reuses the memory of the last
    cdef bytes head
    cdef dict acl_numbers
    cdef Py_ssize_t vacancies

    def __init__(self, State state):
        cdef Buffer out = Buffer()
        cdef Session session
        self.out = out
        put_int(out, 0)
        put_long(out, state.zxid)
        put_int(out, len(state.sessions))
        for session in state.sessions.values():
            put_long(out, session.id)
            put_long(out, session.claim)
            put_long(out, session.touched)
            put_int(out, session.timeout)
            put_span(out, span(session.password_hash))
        self.head = MAGIC + take_block(out)
        self.acl_numbers = {}
        self.tree = state.tree
        self.frozen = self.tree.freeze()

    def __iter__(self):
        return self

    def __next__(self):
        cdef Buffer out = self.out
        cdef const Znode* node
        if self.frozen is None:
            raise StopIteration
        if self.head is not None:
            head, self.head = self.head, None
            return head
        while self.frozen.reached < self.frozen.end and out.size < 4 + BLOCK_BYTES:
            node = self.tree.next_frozen(self.frozen)
            if node:
                self._put_znode(out, node)
            else:
                self.vacancies += 1
        if out.size == 4:
            self.close()
        return take_block(out)

    def __del__(self):
        self.close()

    def close(self):
        if self.frozen is not None:
            self.tree.frozen_views.remove(self.frozen)
            self.tree = self.frozen = self.out = None

    cdef int _put_znode(self, Buffer out, const Znode* node) except -1:
        cdef Acl acl = <Acl>node.acl
        cdef Py_ssize_t known = len(self.acl_numbers)
        cdef int32_t number = self.acl_numbers.setdefault(acl, known)
        # Vacancies after the last znode are left out, since replicas differ in how many they have.
        for _ in range(self.vacancies):
            put_int(out, VACANT)
        self.vacancies = 0
        put_int(out, number)
        if number == known:
            put_span(out, span(acl.wire))
        put_span(out, path_of(node))
        put_span(out, data_of(node))
        put_long(out, node.stat.czxid)
        put_long(out, node.stat.mzxid)
        put_long(out, node.stat.pzxid)
        put_long(out, node.stat.ctime)
        put_long(out, node.stat.mtime)
        put_long(out, node.stat.owner)
        put_int(out, <int32_t>node.stat.version)
        put_int(out, <int32_t>node.stat.aversion)
        return put_int(out, <int32_t>node.stat.created)


def restore(State state, stream):
    """Replace all of `state`. The old tree goes first, so memory never holds both."""
    cdef Reader source
    cdef list acls = []
    magic = stream.read(len(MAGIC))
    if magic != MAGIC:
        raise ValueError(f"the snapshot starts with {magic!r}, but this server reads {MAGIC!r}")
    state.reset(Tree())
    load_sessions(state, next_block(stream))
    while znodes := next_block(stream):
        source = reader(span(znodes))
        while source.left:
            load_znode(state.tree, &source, acls)
    require(state.tree.count > CONFIG)
    state.tree.link_loaded()


cdef int load_sessions(State state, bytes head) except -1:
    cdef Reader source = reader(span(head))
    cdef Session session
    state.zxid = read_long(&source)
    for _ in range(read_count(&source)):
        session = Session()
        session.id = read_long(&source)
        session.claim = read_long(&source)
        session.touched = read_long(&source)
        session.timeout = read_int(&source)
        session.password_hash = copied(read_span(&source))
        state.sessions[session.id] = session
    return require(not source.failed)


cdef int load_znode(Tree tree, Reader* source, list acls) except -1:
    cdef int32_t number = read_int(source)
    cdef Stat stat
    if number == VACANT:
        require(tree.count > CONFIG)
        return tree.load(NULL)
    if number == len(acls):
        acls.append(interned(copied(read_span(source))))
    cdef Span path = read_span(source)
    cdef Span data = read_span(source)
    stat.czxid = read_long(source)
    stat.mzxid = read_long(source)
    stat.pzxid = read_long(source)
    stat.ctime = read_long(source)
    stat.mtime = read_long(source)
    stat.owner = read_long(source)
    stat.version = read_int(source)
    stat.aversion = read_int(source)
    stat.created = read_int(source)
    require(not source.failed and 0 <= number < len(acls) and is_valid(path))
    require((tree.used == ROOT) == (path.size == 1))
    return tree.load(new_znode(path, data, acls[number], &stat))


cdef bytes take_block(Buffer out):
    """`out` starts with four bytes of room for the block's size, and is left with only those."""
    store_int(out.data, out.size - 4)
    cdef bytes block = copied(contents(out))
    out.size = 4
    return block


cdef bytes next_block(stream):
    cdef bytes prefix = stream.read(4)
    size = int.from_bytes(prefix, "big")
    cdef bytes body = stream.read(size)
    require(len(prefix) == 4 and len(body) == size)
    return body


cdef inline int require(bint holds) except -1:
    if not holds:
        raise ValueError("the snapshot does not hold a whole znode tree")
    return 0
