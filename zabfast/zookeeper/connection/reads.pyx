"""The requests that a server answers from its own tree, and those that manage watches."""

from libc.stdint cimport int64_t

from zabfast.zookeeper.connection.watches cimport Table
from zabfast.zookeeper.tree.acl cimport Acl, allows
from zabfast.zookeeper.tree.quotas cimport is_usage_node, usage_text
from zabfast.zookeeper.tree.store cimport CONFIG, ROOT
from zabfast.zookeeper.tree.znode cimport NOWHERE, Znode, data_of, path_of, put_stat, put_stat_sized
from zabfast.zookeeper.wire cimport codes
from zabfast.zookeeper.wire.jute cimport (
    Reader, copied, put_bytes, put_int, put_multi_end, put_multi_failure, put_multi_header,
    put_span, read_byte, read_count, read_int, read_long, read_multi_header, read_span, reader,
    span,
)
from zabfast.zookeeper.wire.paths cimport has_nul

cdef enum:
    # A short multiRead can name a large znode thousands of times.
    MAX_MULTI_READ_BYTES = 16 * 1024 * 1024

# The vectors of a setWatches request, in order.
cdef enum Vector:
    ON_DATA
    ON_EXISTENCE
    ON_CHILDREN
    PERSISTENTLY
    RECURSIVELY


cdef int read(
    Tree tree, Watches watches, Client client, int32_t opcode, Span body, Buffer reply
) except -1:
    """Answer a request and give its outcome. `reply` gets the body, which counts only if OK."""
    cdef Reader source = reader(body)
    if opcode in (codes.GET_DATA, codes.EXISTS, codes.GET_CHILDREN, codes.GET_CHILDREN2):
        return read_and_watch(tree, watches, client, opcode, &source, reply)
    if opcode == codes.PING:
        return codes.OK
    if opcode in (codes.GET_ACL, codes.GET_ALL_CHILDREN_NUMBER):
        return read_znode(tree, client, opcode, read_span(&source), reply)
    if opcode == codes.MULTI_READ:
        return multi_read(tree, client, &source, reply)
    if opcode == codes.GET_EPHEMERALS:
        return get_ephemerals(tree, client, &source, reply)
    if opcode in (codes.SET_WATCHES, codes.SET_WATCHES2):
        return set_watches(tree, watches, client, opcode, &source)
    if opcode == codes.ADD_WATCH:
        return add_watch(watches, client, &source, reply)
    if opcode in (codes.CHECK_WATCHES, codes.REMOVE_WATCHES):
        return find_watches(watches, client, &source, opcode == codes.REMOVE_WATCHES)
    return codes.UNIMPLEMENTED


cdef Py_ssize_t likely_size(Tree tree, int32_t opcode, Span body) except -1:
    """Roughly how large the reply to a read of one znode would be now."""
    cdef Reader source = reader(body)
    cdef int32_t slot = tree.find(read_span(&source)), child
    if slot == NOWHERE or opcode in (codes.EXISTS, codes.PING):
        return 0
    cdef Znode* node = tree.slots[slot].node
    if opcode == codes.GET_DATA:
        return data_of(node).size
    if opcode == codes.GET_ACL:
        return len((<Acl>node.acl).wire)
    child = tree.slots[slot].first_child
    return <Py_ssize_t>node.children * tree.slots[child].node.path_size if node.children else 0


cdef int put_config(Tree tree, Buffer reply) except -1:
    """The reply to a reconfig."""
    put_span(reply, data_of(tree.slots[CONFIG].node))
    return put_stat(reply, tree.slots[CONFIG].node)


cdef int read_and_watch(
    Tree tree, Watches watches, Client client, int32_t opcode, Reader* source, Buffer reply
) except -1:
    cdef Span path = read_span(source)
    cdef bint watch = read_byte(source)
    if source.failed:
        return codes.MARSHALLING_ERROR
    if opcode == codes.EXISTS and has_nul(path):
        return codes.BAD_ARGUMENTS
    cdef int outcome = read_znode(tree, client, opcode, path, reply)
    if watch and (outcome == codes.OK or outcome == codes.NO_NODE and opcode == codes.EXISTS):
        if opcode in (codes.GET_DATA, codes.EXISTS):
            watches.data.add(client, copied(path))
        else:
            watches.children.add(client, copied(path))
    return outcome


cdef int read_znode(Tree tree, Client client, int32_t opcode, Span path, Buffer reply) except -1:
    """Any of the reads of one znode."""
    if not path.start:
        return codes.MARSHALLING_ERROR
    cdef Span credentials = span(client.credentials)
    cdef int32_t slot = tree.find(path)
    cdef int needed = codes.MAY_READ | (codes.MAY_ADMIN if opcode == codes.GET_ACL else 0)
    cdef int outcome = tree.access(slot, needed, credentials)
    if outcome != codes.OK:
        return outcome
    cdef Znode* node = tree.slots[slot].node
    cdef Span data = data_of(node)
    if is_usage_node(path):
        usage = usage_text(tree, path)
        data = span(usage)
    if opcode == codes.GET_DATA:
        put_span(reply, data)
    elif opcode in (codes.GET_CHILDREN, codes.GET_CHILDREN2):
        put_children(reply, tree, slot)
    elif opcode == codes.GET_ACL:
        put_acl(reply, <Acl>node.acl, credentials)
    elif opcode == codes.GET_ALL_CHILDREN_NUMBER:
        put_int(reply, node.descendants + (path.size == 0))  # ZooKeeper counts "/" as under ""
    if opcode not in (codes.GET_CHILDREN, codes.GET_ALL_CHILDREN_NUMBER):
        put_stat_sized(reply, node, data.size)
    return codes.OK


cdef int put_children(Buffer reply, Tree tree, int32_t parent) except -1:
    cdef Py_ssize_t prefix = 1 if parent == ROOT else tree.slots[parent].node.path_size + 1
    cdef int32_t child = tree.slots[parent].first_child
    cdef Span path
    put_int(reply, tree.slots[parent].node.children)
    while child != NOWHERE:
        path = path_of(tree.slots[child].node)
        put_span(reply, Span(path.start + prefix, path.size - prefix))
        child = tree.slots[child].next_sibling
    return 0


cdef int put_acl(Buffer reply, Acl acl, Span credentials) except -1:
    cdef bint is_admin = allows(acl, codes.MAY_ADMIN, credentials)
    return put_bytes(reply, acl.wire if is_admin else acl.without_hashes())


cdef int multi_read(Tree tree, Client client, Reader* source, Buffer reply) except -1:
    cdef int32_t opcode
    cdef int outcome
    cdef Span path
    cdef Py_ssize_t mark
    while read_multi_header(source, &opcode):
        path = read_span(source)
        read_byte(source)  # a watch, which ZooKeeper ignores here
        mark = reply.size
        if not path.start or opcode not in (codes.GET_DATA, codes.GET_CHILDREN):
            return codes.MARSHALLING_ERROR
        if mark > MAX_MULTI_READ_BYTES:
            return codes.MARSHALLING_ERROR
        put_multi_header(reply, opcode, False, codes.OK)
        outcome = read_znode(tree, client, opcode, path, reply)
        if outcome != codes.OK:
            reply.size = mark
            put_multi_failure(reply, outcome)
    put_multi_end(reply)
    return codes.MARSHALLING_ERROR if source.failed else codes.OK


cdef int get_ephemerals(Tree tree, Client client, Reader* source, Buffer reply) except -1:
    cdef bytes prefix = copied(read_span(source))
    cdef int32_t slot
    if source.failed:
        return codes.MARSHALLING_ERROR
    if prefix.strip() in (b"", b"/"):
        prefix = b""
    paths = [copied(path_of(tree.slots[slot].node)) for slot in tree.owned_by(client.session)]
    paths = [path for path in paths if path.startswith(prefix)]
    put_int(reply, len(paths))
    for path in paths:
        put_span(reply, span(path))
    return codes.OK


cdef int set_watches(
    Tree tree, Watches watches, Client client, int32_t opcode, Reader* source
) except -1:
    """Restore the watches of a client that has reconnected, or tell it what they missed."""
    cdef int64_t seen = read_long(source)
    cdef int vectors = (ON_CHILDREN if opcode == codes.SET_WATCHES else RECURSIVELY) + 1
    cdef int vector, event
    cdef Reader trial = source[0]
    cdef Span path
    for _ in range(vectors):
        for _ in range(read_count(&trial)):
            if not read_span(&trial).start:
                return codes.MARSHALLING_ERROR
    if trial.failed:
        return codes.MARSHALLING_ERROR

    tables = (watches.data, watches.data, watches.children, watches.persistent, watches.recursive)
    for vector in range(vectors):
        for _ in range(read_count(source)):
            path = read_span(source)
            event = missed_event(tree, vector, path, seen)
            if event:
                client.watch_fired(<codes.Event>event, path)
            else:
                (<Table>tables[vector]).add(client, copied(path))
    return codes.OK


cdef int missed_event(Tree tree, int vector, Span path, int64_t seen) noexcept:
    if vector >= PERSISTENTLY:
        return 0
    cdef int32_t slot = tree.find(path)
    if vector == ON_EXISTENCE:
        return 0 if slot == NOWHERE else codes.CREATED
    if slot == NOWHERE:
        return codes.DELETED
    if vector == ON_DATA:
        return codes.DATA_CHANGED if tree.slots[slot].node.stat.mzxid > seen else 0
    return codes.CHILDREN_CHANGED if tree.slots[slot].node.stat.pzxid > seen else 0


cdef int add_watch(Watches watches, Client client, Reader* source, Buffer reply) except -1:
    cdef Span path = read_span(source)
    cdef int32_t mode = read_int(source)
    if source.failed or not path.start or mode not in (0, 1):
        return codes.MARSHALLING_ERROR
    cdef Table table = watches.recursive if mode else watches.persistent
    table.add(client, copied(path))
    put_int(reply, 0)
    return codes.OK


cdef int find_watches(Watches watches, Client client, Reader* source, bint remove) except -1:
    cdef bytes path = copied(read_span(source))
    cdef int outcome = codes.NO_WATCHER
    cdef Table table
    tables = {
        1: [watches.children],
        2: [watches.data],
        3: watches.tables,
        4: [watches.persistent],
        5: [watches.recursive],
    }.get(read_int(source))
    if tables is None:
        return codes.MARSHALLING_ERROR
    for table in tables:
        if table.holds(client, path):
            outcome = codes.OK
            if remove:
                table.remove(client, path)
    return outcome
