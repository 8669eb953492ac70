"""The server's log entries. Each starts with a byte for FORMAT and a byte for its kind.

A session's *claim* is the zxid at which it last connected. Requests and touches name it, so those
from a connection that the session has left have no effect.
"""

from hashlib import sha256

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memcpy

from zabfast.zookeeper._wire cimport Buffer, put_byte, put_int, put_long, put_span, span


cdef Buffer start(Kind kind):
    cdef Buffer out = Buffer()
    put_byte(out, FORMAT)
    put_byte(out, kind)
    return out


cpdef bytes request_prefix(int64_t session, int64_t claim, bytes credentials):
    """What a connection's writes have in common. The opcode and the body follow as received."""
    cdef Buffer out = start(REQUEST)
    put_long(out, session)
    put_long(out, claim)
    put_span(out, span(credentials))
    return out.drain()


cdef bytes request(bytes prefix, Span opcode_and_body):
    cdef Py_ssize_t size = len(prefix)
    cdef bytes entry = PyBytes_FromStringAndSize(NULL, size + opcode_and_body.size)
    memcpy(PyBytes_AS_STRING(entry), PyBytes_AS_STRING(prefix), size)
    memcpy(PyBytes_AS_STRING(entry) + size, opcode_and_body.start, opcode_and_body.size)
    return entry


cpdef bytes connect(
    int64_t ticket, int64_t applied, int64_t seen, int64_t session, int32_t timeout, bytes password
):
    """Open a session, if `session` is 0, or resume one.

    `ticket` finds the connection again on the server that proposes this. `applied` is that server's
    zxid, and `seen` is the client's.
    """
    cdef Buffer out = start(CONNECT)
    cdef bytes secret = fingerprint(password)
    put_long(out, ticket)
    put_long(out, applied)
    put_long(out, seen)
    put_long(out, session)
    put_int(out, timeout)
    put_span(out, span(secret))
    return out.drain()


cdef bytes fingerprint(bytes password):
    """What logs and snapshots hold in place of a session's password."""
    return sha256(password).digest()


cpdef bytes touch(list claims):
    """Keep alive each (session, claim)."""
    cdef Buffer out = start(TOUCH)
    for session, claim in claims:
        put_long(out, session)
        put_long(out, claim)
    return out.drain()


def expire(int64_t session, int64_t touched, int64_t epoch):
    """End a session, unless it was touched after the zxid `touched` or `epoch` is over."""
    cdef Buffer out = start(EXPIRE)
    put_long(out, session)
    put_long(out, touched)
    put_long(out, epoch)
    return out.drain()


def reap(bytes path):
    """Delete a container or a TTL node, if it is still due."""
    cdef Buffer out = start(REAP)
    put_span(out, span(path))
    return out.drain()


def configure(bytes servers):
    """Publish these `server.N=` lines in /zookeeper/config."""
    cdef Buffer out = start(CONFIGURE)
    put_span(out, span(servers))
    return out.drain()
