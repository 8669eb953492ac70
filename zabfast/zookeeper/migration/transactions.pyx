"""ZooKeeper's transactions: a header, a body that depends on the type, and from 3.6 a digest.

They hold outcomes, not requests, so nothing here checks a version or a permission. Each function
gives False for a malformed transaction, after which the draft is of no use.
"""

from zabfast.zookeeper.migration.draft cimport DIGEST_VERSION
from zabfast.zookeeper.tree.acl cimport read_acl
from zabfast.zookeeper.tree.znode cimport CONTAINER, MAX_TTL, PERSISTENT, Stat, is_session
from zabfast.zookeeper.wire cimport codes
from zabfast.zookeeper.wire.jute cimport (
    Span, read_byte, read_count, read_int, read_long, read_span, reader,
)

cdef enum:  # the types that no client sends
    CREATE_SESSION = -10
    DELETE_CONTAINER = 20

cdef enum:
    DIGEST_BYTES = 12


cdef bint read_header(Reader* source, Header* header) noexcept:
    header.session = read_long(source)
    read_int(source)  # the client's number for its request
    header.zxid = read_long(source)
    header.time = read_long(source)
    header.opcode = read_int(source)
    return not source.failed


cdef bint apply(
    Draft draft, const Header* header, Reader* source, str file, int64_t offset
) except -1:
    draft.zxid = draft.epoch_ends[header.zxid >> 32] = header.zxid
    draft.transactions += 1
    # A failed request often carries no digest, but the one before it still holds.
    if header.opcode != codes.FAILED:
        draft.digest = None
    if header.opcode == codes.MULTI:
        sound = multi(draft, header, source)
    else:
        sound = step(draft, header, header.opcode, source)
    if not sound or source.failed or source.left not in (0, DIGEST_BYTES):
        return False
    if source.left and read_int(source) == DIGEST_VERSION:
        draft.digest = read_long(source), file, offset
    return True


cdef bint multi(Draft draft, const Header* header, Reader* source) except -1:
    """One that failed has an error among its steps, and none of them counts."""
    cdef Reader steps = source[0], body
    cdef bint failed = False
    for _ in range(read_count(source)):
        failed |= read_int(source) == codes.FAILED
        read_span(source)
    for _ in range(0 if failed else read_count(&steps)):
        opcode = read_int(&steps)
        body = reader(read_span(&steps))
        if not step(draft, header, opcode, &body) or body.failed:
            return False
    return True


cdef bint step(Draft draft, const Header* header, int32_t opcode, Reader* source) except -1:
    if opcode == codes.FAILED:
        read_int(source)
        return True
    if opcode == CREATE_SESSION:
        draft.open_session(header.session, read_int(source))
        return is_session(header.session)
    if opcode == codes.CLOSE_SESSION:
        return close_session(draft, header.session, source)

    cdef Span path = read_span(source), value
    if opcode in (codes.CREATE, codes.CREATE2, codes.CREATE_CONTAINER, codes.CREATE_TTL):
        return create(draft, header, opcode, path, source)
    if opcode in (codes.DELETE, DELETE_CONTAINER):
        return delete(draft, path)
    if opcode in (codes.SET_DATA, codes.RECONFIG):
        value = read_span(source)
        draft.set_data(path, value, read_int(source), header.time)
    elif opcode == codes.SET_ACL:
        value = read_acl(source)
        draft.set_acl(path, draft.acl(value), read_int(source))
    elif opcode == codes.CHECK:
        read_int(source)
    else:
        return False
    return True


cdef bint create(
    Draft draft, const Header* header, int32_t opcode, Span path, Reader* source
) except -1:
    cdef int64_t zxid = header.zxid, ttl
    cdef Stat stat = Stat(zxid, zxid, zxid, header.time, header.time, PERSISTENT, 0, 0, 0)
    cdef Span data = read_span(source)
    cdef Span acl = read_acl(source)
    if opcode == codes.CREATE_CONTAINER:
        stat.owner = CONTAINER
    elif opcode != codes.CREATE_TTL and read_byte(source):
        if not is_session(header.session):
            return False
        stat.owner = header.session
    cdef int32_t created = read_int(source)
    if opcode == codes.CREATE_TTL:
        ttl = read_long(source)
        if not 0 < ttl <= MAX_TTL:
            return False
        stat.owner = CONTAINER - ttl
    if not is_absolute(path):
        return False
    draft.create(path, data, draft.acl(acl), &stat, created)
    return True


cdef bint delete(Draft draft, Span path) except -1:
    if not is_absolute(path):
        return False
    draft.delete(path)
    return True


cdef bint close_session(Draft draft, int64_t session, Reader* source) except -1:
    """From 3.6 it lists the session's znodes, unless that is turned off."""
    cdef Reader ahead = source[0]
    # A list of two paths cannot be as short as a digest.
    if source.left and not (source.left == DIGEST_BYTES and read_int(&ahead) == DIGEST_VERSION):
        for _ in range(read_count(source)):
            if not delete(draft, read_span(source)):
                return False
    if is_session(session):
        draft.close_session(session)
    return True


cdef inline bint is_absolute(Span path) noexcept:
    return path.size > 0 and path.start[0] == c"/"
