"""A request's frame and header, and the kinds of request that a connection tells apart."""

from libc.stdint cimport int32_t

from zabfast.zookeeper.wire cimport codes
from zabfast.zookeeper.wire.jute cimport Reader, Span, read_int, reader, rest, take

cdef struct Request:
    Py_ssize_t end  # its offset in the inbox
    int32_t xid
    int32_t opcode
    Span body
    Span opcode_and_body


cdef inline int parse_request(
    Span inbox, Py_ssize_t offset, Py_ssize_t max_frame, Request* request
) noexcept:
    """1 if a whole request is at `offset`, 0 if not yet, and -1 if none can be."""
    cdef Reader source = reader(inbox)
    take(&source, offset)
    cdef int32_t size = read_int(&source)
    request.end = offset + 4 + size
    if not source.failed and not 8 <= size <= max_frame:
        return -1
    cdef Reader frame = reader(take(&source, size))
    request.xid = read_int(&frame)
    request.opcode_and_body = rest(&frame)
    request.opcode = read_int(&frame)
    request.body = rest(&frame)
    return not source.failed


cdef inline bint is_write(int32_t opcode) noexcept:
    return opcode in (
        codes.SET_DATA, codes.CREATE, codes.CREATE2, codes.CREATE_CONTAINER, codes.CREATE_TTL,
        codes.DELETE, codes.SET_ACL, codes.MULTI, codes.SYNC, codes.CLOSE_SESSION,
    )


cdef inline bint is_plain_read(int32_t opcode) noexcept:
    return opcode in (
        codes.GET_DATA, codes.EXISTS, codes.GET_CHILDREN, codes.GET_CHILDREN2, codes.GET_ACL,
        codes.PING,
    )


cdef inline bint authenticates(int32_t opcode) noexcept:
    return opcode in (codes.AUTH, codes.SASL)
