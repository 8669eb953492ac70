"""The requests that change the tree: decoding, and checks in ZooKeeper's order of precedence.

Every replica runs these on the bytes that the client sent, so they depend on nothing local.
"""

from libc.stdint cimport uint32_t

from zabfast.zookeeper.tree.acl cimport QUOTAS, TTL, Acl, flags_of, read_acl, resolve
from zabfast.zookeeper.tree.quotas cimport exceeds_quota
from zabfast.zookeeper.tree.store cimport CONFIG, Tree
from zabfast.zookeeper.tree.znode cimport (
    CONTAINER, MAX_TTL, NOWHERE, PERSISTENT, Znode, data_of, is_session, put_stat,
)
from zabfast.zookeeper.wire cimport codes
from zabfast.zookeeper.wire.jute cimport (
    Reader, contents, extend, put_byte, put_multi_end, put_multi_failure, put_multi_header, put_raw,
    put_span, read_int, read_long, read_multi_header, read_span, reader,
)
from zabfast.zookeeper.wire.paths cimport is_valid, names_a_parent, parent_of

cdef enum:  # a create's mode
    EPHEMERAL = 1
    SEQUENTIAL = 2
    EPHEMERAL_SEQUENTIAL = 3
    AS_CONTAINER = 4
    WITH_TTL = 5
    SEQUENTIAL_WITH_TTL = 6

cdef struct Operation:
    int32_t opcode
    Span path
    Span data
    Span acl
    int32_t version
    int32_t mode
    int64_t ttl

cdef Buffer numbered = Buffer()  # scratch space for a path with its sequence number


cdef int write(Changes changes, Sender* sender, int32_t opcode, Span body, Buffer reply) except -1:
    """Carry out a request and give its outcome. `reply` gets the body, which counts only if OK."""
    cdef Reader source = reader(body)
    cdef Operation operation
    if opcode == codes.MULTI:
        return multi(changes, sender, body, reply)
    if not decode(&source, opcode, &operation):
        return codes.MARSHALLING_ERROR
    if not lacks_path(&operation):
        return perform(changes, sender, &operation, reply)
    cdef int outcome = check_mode(sender, &operation) if creates(opcode) else codes.OK
    return codes.MARSHALLING_ERROR if outcome == codes.OK else outcome


cdef inline bint creates(int32_t opcode) noexcept:
    return opcode in (codes.CREATE, codes.CREATE2, codes.CREATE_CONTAINER, codes.CREATE_TTL)


cdef inline bint lacks_path(Operation* operation) noexcept:
    """Other requests take a null path for an empty one."""
    cdef int32_t opcode = operation.opcode
    return not operation.path.start and (creates(opcode) or opcode == codes.DELETE)


cdef bint decode(Reader* source, int32_t opcode, Operation* operation) noexcept:
    operation.opcode = opcode
    operation.path = read_span(source)
    if creates(opcode):
        operation.data = read_span(source)
        operation.acl = read_acl(source)
        operation.mode = read_int(source)
        operation.ttl = read_long(source) if opcode == codes.CREATE_TTL else -1
    elif opcode in (codes.SET_DATA, codes.SET_ACL, codes.DELETE, codes.CHECK):
        if opcode == codes.SET_DATA:
            operation.data = read_span(source)
        elif opcode == codes.SET_ACL:
            operation.acl = read_acl(source)
        operation.version = read_int(source)
    elif opcode != codes.SYNC:
        return False
    return not source.failed


cdef bint decode_step(Reader* source, int32_t opcode, Operation* operation) noexcept:
    """In a multi, the mode alone says what a create makes, and the opcode is that of its answer."""
    if opcode in (codes.SET_ACL, codes.SYNC) or not decode(source, opcode, operation):
        return False
    if lacks_path(operation):
        return False
    if not creates(opcode):
        return True
    if operation.mode in (WITH_TTL, SEQUENTIAL_WITH_TTL):
        operation.opcode = codes.CREATE2 if opcode == codes.CREATE_TTL else codes.FAILED
        return True
    operation.ttl = -1
    if opcode != codes.CREATE2:
        operation.opcode = codes.CREATE2 if operation.mode == AS_CONTAINER else codes.CREATE
    return True


cdef int perform(Changes changes, Sender* sender, Operation* operation, Buffer reply) except -1:
    if creates(operation.opcode):
        return create(changes, sender, operation, reply)
    if operation.opcode == codes.DELETE:
        return delete(changes, sender, operation)
    if operation.opcode == codes.SYNC:
        put_span(reply, operation.path)  # to have come through the log is all that a sync needs
        return codes.OK
    return update(changes, sender, operation, reply)


cdef int multi(Changes changes, Sender* sender, Span body, Buffer reply) except -1:
    cdef Reader source = reader(body)
    cdef Buffer steps = Buffer()
    cdef Operation* operation
    cdef int32_t opcode
    cdef Py_ssize_t count = 0, index
    cdef int outcome
    while read_multi_header(&source, &opcode):
        if not decode_step(&source, opcode, <Operation*>extend(steps, sizeof(Operation))):
            return codes.MARSHALLING_ERROR
        count += 1
    if source.failed:
        return codes.MARSHALLING_ERROR

    changes.begin()
    for index in range(count):
        operation = <Operation*>steps.data + index
        if operation.opcode == codes.FAILED:  # ZooKeeper notices a missing TTL only this late
            changes.roll_back()
            return codes.MARSHALLING_ERROR
        put_multi_header(reply, operation.opcode, False, codes.OK)
        outcome = perform(changes, sender, operation, reply)
        if outcome != codes.OK:
            changes.roll_back()
            return report_failure(reply, count, index, outcome)
    changes.commit()
    put_multi_end(reply)
    return codes.OK


cdef int report_failure(Buffer reply, Py_ssize_t count, Py_ssize_t culprit, int outcome) except -1:
    reply.size = 0
    for _ in range(culprit):
        put_multi_failure(reply, codes.OK)
    put_multi_failure(reply, outcome)
    for _ in range(culprit + 1, count):
        put_multi_failure(reply, codes.RUNTIME_INCONSISTENCY)
    put_multi_end(reply)
    return codes.OK


cdef int create(Changes changes, Sender* sender, Operation* operation, Buffer reply) except -1:
    cdef Tree tree = changes.tree
    cdef Span path = operation.path
    cdef int outcome = check_mode(sender, operation)
    if outcome != codes.OK:
        return outcome
    if not names_a_parent(path):
        return codes.BAD_ARGUMENTS
    cdef Acl acl = resolve(operation.acl, sender.credentials)
    if acl is None:
        return codes.INVALID_ACL
    cdef int32_t parent = tree.find(parent_of(path))
    outcome = tree.access(parent, codes.MAY_CREATE, sender.credentials)
    if outcome != codes.OK:
        return outcome
    if operation.mode in (SEQUENTIAL, EPHEMERAL_SEQUENTIAL, SEQUENTIAL_WITH_TTL):
        path = with_number(path, <int32_t>tree.slots[parent].node.stat.created)
    if not is_valid(path):
        return codes.BAD_ARGUMENTS
    if tree.find(path) != NOWHERE:
        return codes.NODE_EXISTS
    if is_session(tree.slots[parent].node.stat.owner):
        return codes.NO_CHILDREN_FOR_EPHEMERALS
    if has_quotas(sender) and exceeds_quota(changes, path, 1, operation.data.size):
        return codes.QUOTA_EXCEEDED

    cdef int32_t slot = changes.create(parent, path, operation.data, acl, owner(sender, operation))
    put_span(reply, path)
    if operation.opcode != codes.CREATE:
        put_stat(reply, tree.slots[slot].node)
    return codes.OK


cdef int check_mode(Sender* sender, Operation* operation) noexcept:
    if operation.mode in (WITH_TTL, SEQUENTIAL_WITH_TTL):
        if not flags_of(sender.credentials) & TTL:
            return codes.UNIMPLEMENTED
        return codes.OK if 0 < operation.ttl <= MAX_TTL else codes.BAD_ARGUMENTS
    if 0 <= operation.mode <= AS_CONTAINER and operation.ttl < 0:
        return codes.OK
    return codes.BAD_ARGUMENTS


cdef int64_t owner(Sender* sender, Operation* operation) noexcept:
    if operation.opcode == codes.CREATE_CONTAINER or operation.mode == AS_CONTAINER:
        return CONTAINER
    if operation.ttl > 0:
        return CONTAINER - operation.ttl
    return sender.session if operation.mode in (EPHEMERAL, EPHEMERAL_SEQUENTIAL) else PERSISTENT


cdef Span with_number(Span path, int32_t number) except *:
    """Append the number as "%010d" would. printf itself is slow enough to show in profiles."""
    cdef uint32_t left = abs(<int64_t>number)
    cdef int place, places = 9 if -1_000_000_000 < number < 0 else 10
    numbered.size = 0
    put_raw(numbered, path.start, path.size)
    if number < 0:
        put_byte(numbered, c"-")
    cdef char* digits = extend(numbered, places)
    for place in reversed(range(places)):
        digits[place] = c"0" + left % 10u
        left //= 10u
    return contents(numbered)


cdef int delete(Changes changes, Sender* sender, Operation* operation) except -1:
    cdef Tree tree = changes.tree
    cdef int32_t slot = tree.find(operation.path)
    if not names_a_parent(operation.path) or NOWHERE < slot <= CONFIG:
        return codes.BAD_ARGUMENTS
    cdef int32_t parent = tree.find(parent_of(operation.path))
    cdef int outcome = tree.access(parent, codes.MAY_DELETE, sender.credentials)
    if outcome != codes.OK:
        return outcome
    if slot == NOWHERE:
        return codes.NO_NODE
    if not matches(operation.version, tree.slots[slot].node.stat.version):
        return codes.BAD_VERSION
    if tree.slots[slot].node.children:
        return codes.NOT_EMPTY
    changes.delete(slot)
    return codes.OK


cdef int update(Changes changes, Sender* sender, Operation* operation, Buffer reply) except -1:
    """setData, setACL and check, which differ only in what they need and what they change."""
    cdef Tree tree = changes.tree
    cdef Acl acl = None
    cdef int permission = codes.MAY_WRITE if operation.opcode == codes.SET_DATA else codes.MAY_READ
    cdef int32_t slot = tree.find(operation.path) if operation.path.size else NOWHERE
    if slot == NOWHERE and not is_valid(operation.path):  # every path in the tree is valid
        return codes.BAD_ARGUMENTS
    if operation.opcode == codes.SET_ACL:
        permission = codes.MAY_ADMIN
        acl = resolve(operation.acl, sender.credentials)
        if acl is None:
            return codes.INVALID_ACL
    cdef int outcome = tree.access(slot, permission, sender.credentials)
    if outcome != codes.OK:
        return outcome
    cdef Znode* node = tree.slots[slot].node
    if operation.opcode == codes.SET_DATA and has_quotas(sender):
        if exceeds_quota(changes, operation.path, 0, operation.data.size - data_of(node).size):
            return codes.QUOTA_EXCEEDED
    if not matches(operation.version, node.stat.version if acl is None else node.stat.aversion):
        return codes.BAD_VERSION

    if operation.opcode == codes.CHECK:
        return codes.OK
    if acl is None:
        changes.set_data(slot, operation.data)
    else:
        changes.set_acl(slot, acl)
    put_stat(reply, tree.slots[slot].node)
    return codes.OK


cdef inline bint has_quotas(Sender* sender) noexcept:
    return flags_of(sender.credentials) & QUOTAS


cdef inline bint matches(int32_t expected, uint32_t version) noexcept:
    return expected == -1 or <uint32_t>expected == version
