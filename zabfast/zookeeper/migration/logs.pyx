"""ZooKeeper's log files.

After the header, each record is the Adler-32 of its transaction in 8 bytes, the transaction with
its length, and "B". ZooKeeper extends a file with zeros ahead of its records.
"""

from zlib import adler32

from zabfast import DataDamaged

from libc.stdint cimport int64_t, uint8_t, uint32_t

from zabfast.zookeeper.migration.draft cimport Draft
from zabfast.zookeeper.migration.transactions cimport Header, apply, read_header
from zabfast.zookeeper.migration.window cimport Window, view
from zabfast.zookeeper.wire.jute cimport (
    Reader, Span, copied, read_byte, read_int, read_long, reader, take,
)


def read_log(Window window, Draft draft):
    """Play the transactions that follow the draft's zxid. With None for a draft, only check them.

    Give the highest zxid in the file, and the offset of a torn last record or None.
    """
    cdef Reader source, transaction
    cdef Header header
    cdef int64_t offset, checksum, highest = 0
    cdef Span body
    cdef uint8_t mark
    try:
        window.check_header(b"ZKLG")
    except EOFError:
        return 0, None
    while True:
        offset, source = window.offset(), window.unread()
        checksum = read_long(&source)
        body = take(&source, read_int(&source))
        mark = read_byte(&source)
        if not source.failed and mark != c"B":
            break
        try:
            if not window.took(&source):
                continue
        except EOFError:
            break
        if adler32(view(body)) != checksum:
            raise window.damage(offset, "a record does not match its checksum")
        transaction = reader(body)
        if not read_header(&transaction, &header):
            raise window.damage(offset, "a record holds no transaction")
        highest = max(highest, header.zxid)
        if draft is not None and is_next(header.zxid, draft, window, offset):
            if not apply(draft, &header, &transaction, window.name, offset):
                raise window.damage(offset, f"a transaction of type {header.opcode} is malformed")
    return highest, offset if is_torn(window) else None


cpdef bint is_next(int64_t zxid, Draft draft, Window window, int64_t offset) except -1:
    """False if the draft has this transaction already. An error if it lacks an earlier one."""
    if zxid <= draft.zxid:
        # A follower can log a transaction twice, but it logs no epoch's after a later epoch's.
        if draft.transactions and zxid >> 32 != draft.zxid >> 32:
            raise window.damage(offset, f"transaction {zxid:#x} comes after {draft.zxid:#x}")
        return False
    if zxid - 1 != draft.zxid and <uint32_t>zxid != 1:
        raise DataDamaged(
            f"{window.name} has a gap at offset {offset}: the transactions between"
            f" {draft.zxid:#x} and {zxid:#x} are missing"
        )
    return True


cdef bint is_torn(Window window) except -1:
    """For what follows the last whole record: False if it is padding, True if a write cut short.

    Anything else is damage. ZooKeeper would often take it for the end, and drop what lies beyond.
    """
    cdef int64_t offset = window.offset()
    cdef Reader source = window.unread()
    cdef bytes head = copied(take(&source, min(source.left, 12)))
    checksum, size = int.from_bytes(head[:8]), int.from_bytes(head[8:], signed=True)
    cdef bytes body = copied(take(&source, min(source.left, max(size, 0))))
    window.took(&source)
    if any(head[:4]) or size < 0 or holds_a_record(body, checksum) or not window.ends_in_zeros():
        raise window.damage(offset, "a record does not end where its length says")
    return any(head)


cdef bint holds_a_record(bytes body, checksum) except -1:
    """Whether a whole transaction starts `body`, so that only its length can have been wrong."""
    cdef Py_ssize_t start = 0, end = body.find(b"B")
    running = adler32(b"")
    while end >= 0:
        running = adler32(body[start:end], running)
        if running == checksum:
            return True
        start, end = end, body.find(b"B", end + 1)
    return False
