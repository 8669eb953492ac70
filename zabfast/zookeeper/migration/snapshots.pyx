"""ZooKeeper's snapshot files.

After the header come the sessions, a table of access lists, and the znodes, each after its parent.
The root's path is "", and "/" ends the list. A *seal* follows: the Adler-32 of all before it, and
"/" again. 3.6 adds a digest and 3.9 a zxid, each optional and with a seal of its own.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t

from zabfast.zookeeper.migration.draft cimport DIGEST_VERSION, Draft
from zabfast.zookeeper.migration.window cimport Window
from zabfast.zookeeper.tree.acl cimport Acl, for_everyone, read_acl
from zabfast.zookeeper.tree.store cimport CONFIG
from zabfast.zookeeper.tree.znode cimport NOWHERE, Stat, is_session
from zabfast.zookeeper.wire.jute cimport (
    Reader, Span, copied, read_int, read_long, read_span, reader, rest, same, span, take,
)
from zabfast.zookeeper.wire.paths cimport parent_of

cdef enum:
    SEAL_BYTES = 13
    DIGEST_BYTES = 20
    ZXID_BYTES = 8
    OPEN_ACL = -1  # a number that is not in the table


def read_snapshot(Window window, Draft draft):
    """Fill a new draft that has the snapshot's zxid. Raise EOFError if the file is unfinished."""
    try:
        window.check_header(b"ZKSN")
        read_sessions(window, draft)
        read_znodes(window, draft, read_acls(window, draft))
    except EOFError:
        if ends_with_a_seal(window):
            raise window.damage(window.offset(), "a record runs past the end") from None
        raise
    read_sealed(window, 0)
    read_trailers(window, draft)


cdef int32_t read_length(Window window) except? -1:
    cdef Reader source
    cdef int32_t length
    while True:
        source = window.unread()
        length = read_int(&source)
        if window.took(&source):
            return length


cdef int read_sessions(Window window, Draft draft) except -1:
    cdef Reader source
    cdef int32_t left = read_length(window)
    while left > 0:
        source = window.unread()
        id = read_long(&source)
        timeout = read_int(&source)
        if window.took(&source):
            if not is_session(id):
                raise window.damage(window.offset() - 12, f"no session can have the id {id}")
            draft.open_session(id, timeout)
            left -= 1
    return 0


cdef dict read_acls(Window window, Draft draft):
    cdef Reader source
    cdef dict acls = {OPEN_ACL: for_everyone(31)}
    cdef int32_t left = read_length(window)
    while left > 0:
        source = window.unread()
        number = read_long(&source)
        wire = read_acl(&source)
        if window.took(&source):
            acls[number] = draft.acl(wire)
            left -= 1
    return acls


cdef int read_znodes(Window window, Draft draft, dict acls) except -1:
    cdef Reader source
    cdef Span path, data
    cdef Stat stat
    cdef int64_t offset, number
    # The table was written first, so it lacks the lists that were made during the snapshot.
    cdef Acl missing = draft.unusable_acl(f"its access list is missing from {window.name}")
    while True:
        offset, source = window.offset(), window.unread()
        path = read_span(&source)
        if same(path, span(b"/")):
            return window.took(&source)
        data = read_span(&source)
        number = read_long(&source)
        read_stat(&source, &stat)
        if not window.took(&source):
            continue
        if path.size and (path.start[0] != c"/" or draft.tree.find(parent_of(path)) == NOWHERE):
            raise window.damage(offset, "a znode has no parent")
        stat.owner = draft.owner_from(stat.owner, stat.czxid)
        draft.put(path, data, acls.get(number, missing), &stat)
        # The mzxid of /zookeeper/config is the version of the membership, and no transaction's.
        if max(stat.mzxid, stat.pzxid) > draft.horizon and draft.tree.find(path) != CONFIG:
            draft.horizon = max(stat.mzxid, stat.pzxid)


cdef void read_stat(Reader* source, Stat* stat) noexcept:
    stat.czxid = read_long(source)
    stat.mzxid = read_long(source)
    stat.ctime = read_long(source)
    stat.mtime = read_long(source)
    stat.version = read_int(source)
    stat.created = read_int(source)
    stat.aversion = read_int(source)
    stat.owner = read_long(source)
    stat.pzxid = read_long(source)


cdef int read_trailers(Window window, Draft draft) except -1:
    cdef Reader source
    cdef int64_t zxid, offset = window.offset()
    while window.unread().left <= DIGEST_BYTES + ZXID_BYTES + 2 * SEAL_BYTES and window.widen():
        pass
    # Either can be turned off, and only the length tells which is there.
    cdef Py_ssize_t left = window.unread().left
    if left and not (left == ZXID_BYTES + SEAL_BYTES and ends_with_a_seal(window)):
        trailer = read_sealed(window, DIGEST_BYTES)
        source = reader(span(trailer))
        zxid = read_long(&source)
        draft.horizon = max(draft.horizon, zxid)
        if zxid == draft.zxid != 0 and read_int(&source) == DIGEST_VERSION:
            draft.digest = read_long(&source), window.name, offset
    if window.unread().left:
        zxid = int.from_bytes(read_sealed(window, ZXID_BYTES), signed=True)
        if <uint32_t>zxid:  # otherwise it marks an election, and is in no log
            draft.horizon = max(draft.horizon, zxid)
    if window.unread().left:
        raise window.damage(window.offset(), "there are bytes after its end")
    return 0


cdef bytes read_sealed(Window window, Py_ssize_t size):
    """The next `size` bytes, once the seal that follows them has been checked."""
    cdef bytes body = read_exactly(window, size)
    offset, checksum = window.offset(), window.checksum()
    if read_exactly(window, SEAL_BYTES) != (<object>checksum).to_bytes(8) + b"\0\0\0\1/":
        raise window.damage(offset, "the checksum there does not match the bytes before it")
    return body


cdef bytes read_exactly(Window window, Py_ssize_t size):
    cdef Reader source
    while True:
        source = window.unread()
        body = take(&source, size)
        if window.took(&source):
            return copied(body)


cdef bint ends_with_a_seal(Window window) except -1:
    """For a window that has reached the end of its file."""
    cdef Reader source = window.unread()
    take(&source, source.left - SEAL_BYTES)
    cdef bytes tail = copied(rest(&source))
    return tail.startswith(b"\0\0\0\0") and tail.endswith(b"\0\0\0\1/")
